package site_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/site"
)

func object[T any, P interface {
	*T
	metav1.Object
}](t *testing.T, text string) P {
	obj := P(new(T))
	NewWithT(t).Expect(yaml.UnmarshalStrict([]byte(text), obj)).To(Succeed())
	obj.SetNamespace("team")
	return obj
}

func parents(credential string) site.Parents {
	p := site.Parents{Cluster: &clusterv1.Cluster{}, InfraCluster: &infrav1.KubevirtCluster{}}
	p.Cluster.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{Kind: infrav1.ClusterKind, Name: "c"}
	if credential != "" {
		p.InfraCluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: credential}
	}
	return p
}

// describe gives a site as credential:namespace, with a star if the Cluster's pin holds for it.
func describe(sites ...site.Site) (texts []string) {
	for _, s := range sites {
		texts = append(texts, s.Credential()+":"+s.Namespace+map[bool]string{true: "*"}[s.Cluster != nil])
	}
	return texts
}

func TestAMachinesSites(t *testing.T) {
	const (
		own       = `spec: {infraClusterSecretRef: {name: old}}`
		inherited = own + "\nmetadata: {annotations: {" + infrav1.InheritedCredentialAnnotation + ": team/old}}"
		deleted   = `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`
		named     = `spec: {virtualMachineTemplate: {metadata: {namespace: vms}}}`
	)
	for name, row := range map[string]struct {
		parents site.Parents
		machine string
		sites   []string
		waits   bool
	}{
		"the management cluster":            {parents: parents(""), sites: []string{":*"}},
		"the cluster's credential":          {parents: parents("new"), sites: []string{"team/new:*"}},
		"its own":                           {parents: parents("new"), machine: own, sites: []string{"team/old:"}},
		"one that it has inherited":         {parents: parents("old"), machine: inherited, sites: []string{"team/old:*"}},
		"the cluster's has been renamed":    {parents: parents("new"), machine: inherited, sites: []string{"team/new:*", "team/old:"}},
		"the cluster is gone":               {machine: inherited, sites: []string{"team/old:"}},
		"the cluster is yet to come":        {sites: []string{":"}, waits: true},
		"only the Cluster has come":         {parents: site.Parents{Cluster: parents("").Cluster}, sites: []string{":"}, waits: true},
		"a local one that is being deleted": {parents: parents("new"), machine: deleted, sites: []string{"team/new:*", ":"}},
		"the template's namespace":          {parents: parents(""), machine: named, sites: []string{":vms*"}},
		"the pinned namespace": {
			parents: parents(""), machine: named + "\nmetadata: {annotations: {" + infrav1.InfraNamespaceAnnotation + ": first}}", sites: []string{":first*"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			sites, err := row.parents.OfMachine(object[infrav1.KubevirtMachine](t, row.machine))
			g.Expect(describe(sites...)).To(Equal(row.sites))
			g.Expect(err != nil).To(Equal(row.waits))
		})
	}
}

func TestABridgesSite(t *testing.T) {
	in := func(namespace, labels string) infrav1.KubevirtMachine {
		return *object[infrav1.KubevirtMachine](t, `{metadata: {labels: {`+labels+`}}, spec: {virtualMachineTemplate: {metadata: {namespace: `+namespace+`}}}}`)
	}
	controlPlane, worker := in("z", clusterv1.MachineControlPlaneLabel+`: ""`), in("workers", "")
	for name, row := range map[string]struct {
		bridge   string
		machines []infrav1.KubevirtMachine
		site     string
	}{
		"the cluster's":              {site: "team/clusters:*"},
		"its own credential":         {bridge: `spec: {infraClusterSecretRef: {name: own}}`, site: "team/own:"},
		"the control plane's":        {machines: []infrav1.KubevirtMachine{controlPlane}, site: "team/clusters:z*"},
		"the workers' before that":   {machines: []infrav1.KubevirtMachine{controlPlane, worker}, site: "team/clusters:workers*"},
		"the spec's before the rest": {bridge: `spec: {infraNamespace: asked}`, machines: []infrav1.KubevirtMachine{worker}, site: "team/clusters:asked*"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			at, err := parents("clusters").OfBridge(object[infrav1.StorageBridge](t, row.bridge), row.machines)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(describe(at)).To(ConsistOf(row.site))
		})
	}
}
