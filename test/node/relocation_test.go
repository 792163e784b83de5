package node_test

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubelet"
)

func TestARelocatedVolumeHasTheSameBytesInAnotherTenantAndBack(t *testing.T) {
	home := newWorkspace(t)
	home.provision("xfs", "virtio")
	writer := home.pod(home.zonal).start()
	written := writer.must("head -c 4000000 /dev/urandom | tee /data/file | sha256sum")
	away := home.neighbour()
	home.manage(away)

	writer.remove()
	home.relocateTo(away)
	reader := away.pod(away.zoneless).start()
	home.Expect(reader.must("sha256sum </data/file")).To(Equal(written))
	written = reader.must("echo more >>/data/file; sha256sum </data/file")

	reader.remove()
	away.relocateTo(home)
	home.Expect(home.pod(home.zonal).start().must("sha256sum </data/file")).To(Equal(written))
}

// neighbour starts another tenant of one real node in the same infra namespace, with the class of the workspace's claim.
func (w *workspace) neighbour() *workspace {
	c := &cluster{name: "neighbour", supervisor: w.supervisor, etcd: w.etcd, infra: w.infra, simulator: w.simulator, image: w.image}
	c.life, c.end = context.WithCancel(w.life)
	w.t.Cleanup(func() {
		if c.end(); c.zoneless != nil {
			w.Expect(errors.Join(c.mirrors.Wait(), c.zoneless.Stop())).To(Succeed())
		}
	})
	w.Expect(c.startTenant(map[string]**kubelet.Node{c.name: &c.zoneless})).To(Succeed())
	w.Expect(c.runInVM(c.zoneless, record.Node{})).To(Succeed())
	w.Expect(c.startBridge()).To(Succeed())

	class, err := live(w, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: *w.claim.Spec.StorageClassName}})()
	w.Expect(err).NotTo(HaveOccurred())
	class.ObjectMeta = metav1.ObjectMeta{Name: class.Name}
	w.Expect(lab.Create(c.life, c.tenant.Client, class)).To(Succeed())
	other := *w
	other.cluster = c
	return &other
}

// manage makes the infra cluster the management cluster of both tenants, and runs the relocation controller alone in it.
func (w *workspace) manage(other *workspace) {
	w.Expect(w.infra.InstallCRDs(testenv.Berth, testenv.ClusterAPI)).To(Succeed())
	for _, c := range []*cluster{w.cluster, other.cluster} {
		kubeconfig, err := controlplane.Kubeconfig(c.tenant.Config, "")
		w.Expect(err).NotTo(HaveOccurred())
		meta := metav1.ObjectMeta{Namespace: infraNamespace, Name: c.name, Annotations: map[string]string{
			infrav1.ClusterID: c.id(), infrav1.InfraNamespaceAnnotation: infraNamespace, infrav1.CredentialAnnotation: "",
		}}
		record.Infra{Server: w.infra.Config.Host, UID: w.infraUID()}.Write(&meta)
		object := &clusterv1.Cluster{ObjectMeta: *meta.DeepCopy(), Spec: clusterv1.ClusterSpec{Paused: new(false)}}
		w.Eventually(func() error { return lab.Create(w.life, w.infra.Client, object) }).Should(Succeed())
		w.Expect(lab.Create(w.life, w.infra.Client,
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: infraNamespace, Name: c.name + "-kubeconfig"}, Data: map[string][]byte{"value": kubeconfig}},
			&infrav1.StorageBridge{ObjectMeta: meta, Spec: infrav1.StorageBridgeSpec{ClusterName: c.name}},
		)).To(Succeed())
		object.Status.Initialization.InfrastructureProvisioned = new(true)
		w.Expect(w.infra.Client.Status().Update(w.ctx, object)).To(Succeed())
	}
	manager, err := w.supervisor.Start(controlplane.Command{
		Name: "berth", Path: lab.Binary(), Env: []string{"KUBECONFIG=" + w.infra.Kubeconfig},
		Args: []string{"manager", "--controllers=relocation", "--health-addr=0", "--diagnostics-address=0"},
	})
	w.Expect(err).NotTo(HaveOccurred())
	w.t.Cleanup(manager.Kill)
}

func (w *workspace) infraUID() string {
	var system corev1.Namespace
	w.Expect(w.infra.Client.Get(w.ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system)).To(Succeed())
	return string(system.UID)
}

func (w *workspace) relocateTo(target *workspace) {
	request := &infrav1.VolumeRelocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: infraNamespace, Name: "to-" + target.name},
		Spec: infrav1.VolumeRelocationSpec{
			SourceCluster: infrav1.ClusterName(w.name), TargetCluster: infrav1.ClusterName(target.name),
			Claims: []infrav1.ClaimReference{{Namespace: w.namespace, Name: w.claim.Name}},
		},
	}
	w.Expect(lab.Create(w.life, w.infra.Client, request)).To(Succeed())
	w.Eventually(func() ([]metav1.Condition, error) {
		err := w.infra.Client.Get(w.ctx, client.ObjectKeyFromObject(request), request)
		return request.Status.Conditions, err
	}).Should(ContainElement(HaveField("Reason", infrav1.ReasonMoved)))
}
