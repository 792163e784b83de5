package plan_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/plan"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/testenv"
)

func start(t *testing.T, crds ...testenv.CRDs) *testenv.Server {
	server, err := testenv.Start(crds...)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { NewWithT(t).Expect(server.Stop()).To(Succeed()) })
	return server
}

func planOf(t *testing.T, config *rest.Config, namespace string) plan.Plan {
	source, err := plan.Cluster(t.Context(), config, namespace, infracluster.Policy{})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return plan.Make(t.Context(), source, topology.Keys{})
}

func TestAPlanOfLiveClusters(t *testing.T) {
	management, infra := start(t, testenv.Berth, testenv.ClusterAPI), start(t)
	for _, object := range example(t, "linstor.yaml") {
		if _, ok := object.(*storagev1.StorageClass); ok {
			management.Create(t, object)
		}
	}
	// tenant applies an example's management objects in a new namespace, with a credential if one is given.
	tenant := func(t *testing.T, name string, kubeconfig []byte) string {
		namespace := management.Namespace(t)
		for _, object := range example(t, name) {
			if kind := object.GetObjectKind().GroupVersionKind().Kind; kind != "StorageClass" && kind != "StorageProfile" {
				object.SetNamespace(namespace)
				management.Create(t, object)
			}
		}
		if kubeconfig != nil {
			meta := metav1.ObjectMeta{Namespace: namespace, Name: "infra"}
			management.Create(t, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"kubeconfig": kubeconfig}},
				&infrav1.KubevirtCluster{ObjectMeta: meta, Spec: infrav1.KubevirtClusterSpec{InfraClusterSecretRef: &corev1.ObjectReference{Name: "infra"}}})
		}
		return namespace
	}
	for _, object := range example(t, "zonal-ceph.yaml") {
		if _, ok := object.(*storagev1.StorageClass); ok {
			infra.Create(t, object)
		}
	}

	t.Run("agrees with the plan of its files", func(t *testing.T) {
		NewWithT(t).Expect(summary(planOf(t, management.Config, tenant(t, "linstor.yaml", nil)))).To(Equal(examples["linstor.yaml"]))
	})
	t.Run("follows the credential and says so", func(t *testing.T) {
		g := NewWithT(t)
		namespace := tenant(t, "zonal-ceph.yaml", infra.Kubeconfig)
		p := planOf(t, management.Config, namespace)
		g.Expect(summary(p)).To(Equal(examples["zonal-ceph.yaml"]))
		g.Expect(p.Machines).To(HaveEach(HaveField("Infra", "Secret "+namespace+"/infra")))
	})
	t.Run("takes a bridge's own credential before its cluster's", func(t *testing.T) {
		g := NewWithT(t)
		namespace := tenant(t, "zonal-ceph.yaml", infra.User(t).Kubeconfig)
		meta := metav1.ObjectMeta{Namespace: namespace, Name: "own"}
		management.Create(t, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"kubeconfig": infra.Kubeconfig}},
			&infrav1.StorageBridge{ObjectMeta: meta, Spec: infrav1.StorageBridgeSpec{ClusterName: "c", InfraClusterSecretRef: &corev1.ObjectReference{Name: "own"}}})
		g.Expect(planOf(t, management.Config, namespace).Classes).To(ContainElement(And(HaveField("Name", "ceph-nvme"), HaveField("Infra", "Secret "+namespace+"/own"))))
	})
	t.Run("names what a credential may not read", func(t *testing.T) {
		g := NewWithT(t)
		p := planOf(t, management.Config, tenant(t, "zonal-ceph.yaml", infra.User(t).Kubeconfig))
		g.Expect(summary(p)).To(ContainElements("analytics-database / []", "ceph-block=ceph-block Unknown [] true"))
		g.Expect(p.Notes).To(ContainElement(ContainSubstring("may not list storageclasses")))
		g.Expect(p.Incomplete).To(BeFalse())
	})
	t.Run("never takes local classes for a broken credential's", func(t *testing.T) {
		g := NewWithT(t)
		p := planOf(t, management.Config, tenant(t, "zonal-ceph.yaml", []byte("[")))
		g.Expect(p.Machines).To(HaveEach(HaveField("ErrorReason", infrav1.ReasonCredentialInvalid)))
		g.Expect(p.Classes).To(BeEmpty())
		g.Expect(p.Incomplete).To(BeTrue())
	})
	t.Run("stops at the size that files are refused at", func(t *testing.T) {
		g, namespace := NewWithT(t), management.Namespace(t)
		class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "bulky"}, Provisioner: "nfs.csi.k8s.io", Parameters: map[string]string{"bulk": strings.Repeat("x", 250<<10)}}
		management.Create(t, class)
		defer func() { g.Expect(management.Client.Delete(t.Context(), class)).To(Succeed()) }()
		for _, bridge := range fleet(140, 0) {
			bridge.SetNamespace(namespace)
			bridge.(*infrav1.StorageBridge).Spec.ClusterName = bridge.GetName()
			management.Create(t, bridge)
		}
		p := planOf(t, management.Config, namespace)
		g.Expect(p.Incomplete).To(BeTrue())
		g.Expect(p.Notes).To(ContainElement(ContainSubstring("larger than 32 MiB")))
	})
	t.Run("needs no CRDs", func(t *testing.T) {
		NewWithT(t).Expect(summary(planOf(t, infra.Config, ""))).To(ContainElement("ceph-nvme=ceph-nvme Zonal [ams-1] false"))
	})
	t.Run("fails where machines may not be listed", func(t *testing.T) {
		_, err := plan.Cluster(t.Context(), management.User(t).Config, "", infracluster.Policy{})
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring("forbidden")))
	})
}
