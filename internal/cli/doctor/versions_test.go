package doctor_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/doctor"
	"github.com/capi-berth/berth/internal/testenv"
)

func examine(t *testing.T, config *rest.Config, namespace string) []doctor.Finding {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	config = rest.CopyConfig(config)
	config.QPS = -1
	findings, err := doctor.Examine(ctx, config, doctor.Options{Namespace: namespace})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return findings
}

// find matches findings of which exactly one has the words, in its text or remedy, and that one has the severity.
func find(severity doctor.Severity, words string) types.GomegaMatcher {
	return WithTransform(func(findings []doctor.Finding) (severities []doctor.Severity) {
		for _, f := range findings {
			if strings.Contains(f.Text+"; "+f.Remedy, words) {
				severities = append(severities, f.Severity)
			}
		}
		return severities
	}, ConsistOf(severity))
}

// kubeVirt has the spec of the object that is released with KubeVirt, but for its developerConfiguration.
const kubeVirt = `
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {namespace: default, name: kubevirt}
spec:
  certificateRotateStrategy: {}
  configuration: {developerConfiguration: {%s}, imagePullPolicy: IfNotPresent}
  customizeComponents: {}
  imagePullPolicy: IfNotPresent
  workloadUpdateStrategy: {}
`

func TestKubeVirtsVersionAndGatesAreJudgedAsKubeVirtReadsThem(t *testing.T) {
	g := NewWithT(t)
	// The CRDs are those of our API module, which is older than the field.
	crd := &apiextensionsv1.CustomResourceDefinition{}
	g.Expect(server.Client.Get(t.Context(), client.ObjectKey{Name: "kubevirts.kubevirt.io"}, crd)).To(Succeed())
	fields := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["configuration"].Properties["developerConfiguration"].Properties
	fields["disabledFeatureGates"] = fields["featureGates"]
	g.Expect(server.Client.Update(t.Context(), crd)).To(Succeed())

	const stock, hotplug, growth = "featureGates: []", "can be hot-plugged", "volumes can grow"
	for name, row := range map[string]struct {
		version, gates string
		want           types.GomegaMatcher
	}{
		"a stock v1.9": {"v1.9.0", stock, And(
			find(doctor.Fine, hotplug), find(doctor.Fine, growth), find(doctor.Warning, "KubeVirt is v1.9.0, and Berth is tested only up to v1.8"))},
		"v1.9 with both disabled": {"v1.9.0", "disabledFeatureGates: [DeclarativeHotplugVolumes, ExpandDisks]", And(
			find(doctor.Broken, "remove DeclarativeHotplugVolumes from"), find(doctor.Fine, growth))},
		"v1.9 with the old gate": {"v1.9.0", "featureGates: [HotplugVolumes], disabledFeatureGates: [DeclarativeHotplugVolumes]", find(doctor.Fine, hotplug)},
		"a stock v1.8": {"v1.8.9", stock, And(
			find(doctor.Broken, "add HotplugVolumes"), find(doctor.Fine, growth), find(doctor.Fine, "KubeVirt is v1.8.9"))},
		"the last that needs a gate for growth": {"v1.8.1", stock, find(doctor.Warning, "ExpandDisks is off")},
		"the oldest": {"v1.6.1", "featureGates: [DeclarativeHotplugVolumes, ExpandDisks]", And(
			find(doctor.Fine, hotplug), find(doctor.Fine, growth), find(doctor.Fine, "KubeVirt is v1.6.1"))},
		"too old": {"v1.6.0", stock, find(doctor.Broken, "KubeVirt is v1.6.0, which is not supported; upgrade it to v1.6.1")},
		"a digest": {"sha256:5f70bf", stock, And(
			find(doctor.Warning, hotplug), find(doctor.Warning, growth), find(doctor.Warning, "cannot tell the version of KubeVirt"))},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			// The API server takes a moment to serve the new schema.
			g.Eventually(testenv.Apply).WithContext(t.Context()).WithTimeout(time.Minute).
				WithArguments(server.Client, fmt.Appendf(nil, kubeVirt, row.gates)).Should(Succeed())
			installed := &kubevirtv1.KubeVirt{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubevirt"}}
			base := client.MergeFrom(installed.DeepCopy())
			installed.Status.ObservedKubeVirtVersion = row.version
			g.Expect(server.Client.Patch(t.Context(), installed, base)).To(Succeed())

			g.Expect(examine(t, server.Config, "default")).To(row.want)
		})
	}
}

func TestTheOtherVersionsFailWhenOldWarnWhenNewAndNeverPassUnread(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: "shop"}}
	}
	serving := func(version string) *rest.Config {
		return &rest.Config{Host: testenv.NewProxy(t, server.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			switch {
			case r.URL.Path != "/version":
				server.ServeHTTP(w, r)
			case version == "":
				w.WriteHeader(http.StatusForbidden)
			default:
				_, _ = fmt.Fprintf(w, `{"gitVersion": %q}`, version)
			}
		}).URL}
	}
	server.Create(t, &infrav1.KubevirtCluster{ObjectMeta: named("shop")})

	findings := examine(t, serving(""), namespace)
	for _, name := range []string{"CDI", "Cluster API", "Kubernetes on the management", "Kubernetes on the infra"} {
		g.Expect(findings).To(find(doctor.Warning, "cannot tell the version of "+name), name)
	}

	cdi := &cdiv1.CDI{ObjectMeta: metav1.ObjectMeta{Name: "cdi"}}
	cdi.Status.ObservedVersion = "v1.59.2"
	server.Create(t, cdi)
	g.Expect(testenv.Apply(t.Context(), server.Client, []byte(`
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: default, name: capi, labels: {cluster.x-k8s.io/provider: cluster-api}}
spec:
  selector: {matchLabels: {app: capi}}
  template:
    metadata: {labels: {app: capi}}
    spec: {containers: [{name: manager, image: "cache.invalid:5000/cluster-api-controller:v1.15.0@sha256:5f70bf"}]}
`))).To(Succeed())
	for name, version := range map[string]string{"a": "v1.31.9", "b": "v1.34.3+k3s1", "c": "v1.34.3+k3s1"} {
		machine := &clusterv1.Machine{ObjectMeta: named(name), Spec: clusterv1.MachineSpec{
			ClusterName: "shop", Bootstrap: clusterv1.Bootstrap{DataSecretName: &name},
			InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: infrav1.MachineKind, Name: name},
		}}
		server.Create(t, machine)
		machine.Status.NodeInfo = &corev1.NodeSystemInfo{KubeletVersion: version}
		g.Expect(server.Client.Status().Update(t.Context(), machine)).To(Succeed())
	}

	g.Expect(examine(t, serving("v1.30.2-eks-1"), namespace)).To(And(
		find(doctor.Broken, "CDI is v1.59.2"),
		find(doctor.Warning, "Cluster API is v1.15.0, and Berth is tested only"),
		find(doctor.Fine, "management cluster is v1.30.2-eks-1"),
		find(doctor.Broken, "infra cluster is v1.30.2-eks-1"),
		find(doctor.Broken, "Nodes is v1.31.9"),
		find(doctor.Fine, "Nodes is v1.34.3+k3s1"),
	))
}

func TestKamajisProviderIsJudgedOnlyWhereItIsInstalled(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	g.Expect(examine(t, server.Config, namespace)).NotTo(mentioning("Kamaji"))
	for _, tag := range []string{"v0.17.0", "v0.19.0", "v0.20.1", "main"} {
		apply(t, namespace, deployment(tag, "labels: {cluster.x-k8s.io/provider: control-plane-kamaji}", "image: 'kamaji.invalid/provider:"+tag+"'", ""))
	}
	g.Expect(examine(t, server.Config, namespace)).To(And(
		find(doctor.Warning, "provider is v0.17.0, which is built for a Cluster API older"), find(doctor.Fine, "v0.19.0, which serves your own manifests; the flavour kamaji needs v0.20.0"),
		find(doctor.Fine, "provider is v0.20.1;"), find(doctor.Warning, "cannot tell the version of Kamaji")))
}
