package retention_test

import (
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
)

func TestRetainThatIsSetInASilentOutageIsNotOverruled(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.toTenant.silent.Store(true)
	f.setPolicy(v, retain)
	f.deleteCluster()

	f.Expect(f.tenancy(v.DataVolume)()).To(And(HaveField("Policy", del), HaveField("Kept", record.KeptAsUnknown)))
}

func TestADeletedClustersIDLeadsNoOtherNamespaceToItsVolumes(t *testing.T) {
	victim := setup(t)
	v := victim.volume("data", retain)
	victim.deleteCluster()
	victim.expectKept(v.DataVolume, record.KeptByPolicy)
	version := v.ResourceVersion

	// Even with a credential for the same infra namespace, and a tenant that calls the volume its own.
	f := &fixture{Fixture: env.SerialFixture(t), home: victim.home, toTenant: victim.toTenant, toInfra: victim.toInfra}
	f.credential = &corev1.Secret{ObjectMeta: f.Meta("infra"), Data: victim.credential.Data}
	f.Management.Create(t, f.credential)
	f.setPolicy(v, del)
	f.cluster, f.bridge = f.addCluster("c", victim.home)
	f.Await(f.bridge, infrav1.VolumesRecordedCondition, infrav1.ReasonRecorded)
	f.deleteCluster()

	f.expectKept(v.DataVolume, record.KeptByPolicy)
	f.Expect(v.ResourceVersion).To(Equal(version))
}

func TestDeletingACopyThatCameWithTheOriginalsFinalizersTouchesNothing(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.vm("worker", f.home)
	version := v.ResourceVersion
	// What tells an original that was never sealed is its age, to the second.
	f.Eventually(time.Since).WithArguments(f.cluster.CreationTimestamp.Time).Should(BeNumerically(">", time.Second))

	cluster, bridge := f.cluster.DeepCopy(), f.bridge.DeepCopy()
	bridge.Spec.ClusterName = "copy"
	for _, obj := range []client.Object{cluster, bridge} {
		obj.SetName("copy")
		obj.SetResourceVersion("")
	}
	f.Management.Create(t, cluster, bridge, &corev1.Secret{ObjectMeta: f.Meta("copy-kubeconfig"), Data: map[string][]byte{"value": f.toTenant.Kubeconfig}})
	f.Delete(f.Management, cluster)
	f.dropFinalizer(cluster, clusterv1.ClusterFinalizer)
	f.AwaitGone(f.Management, cluster)

	f.expectKept(v.DataVolume, "")
	f.Expect(v.ResourceVersion).To(Equal(version))
}

func TestANamespaceCanBeDeletedOnlyWhileAllInItIsKnownToBeDisposable(t *testing.T) {
	f := setup(t)
	f.Expect(testenv.ApplyNamespaceGuard(t.Context(), f.Infra.Client)).To(Succeed())
	deletion := func() error {
		return f.Infra.Client.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.home}}, client.DryRunAll)
	}
	refusedFor := func(obj client.Object) OmegaMatcher {
		return MatchError(And(ContainSubstring(obj.GetName()+", which is to be kept"), ContainSubstring("berth volumes delete")))
	}
	f.dataVolume("boot", func(dv *cdiv1.DataVolume) { dv.Labels = nil })
	v := f.volume("data", retain)
	f.Eventually(deletion).Should(refusedFor(v))
	f.setPolicy(v, del)
	f.Eventually(deletion).Should(Succeed())

	snapshot := f.snapshot("kept", v, snapshotv1.VolumeSnapshotContentRetain)
	f.Eventually(deletion).Should(refusedFor(snapshot))
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.bridge)).Should(
		HaveField("Status.Usage.Amounts", And(HaveField("Volumes", HaveValue(BeEquivalentTo(1))), HaveField("Snapshots", HaveValue(BeEquivalentTo(1))))))
	f.Delete(f.Infra, snapshot)
	f.Eventually(deletion).Should(Succeed())

	onDeletion := func(setting infrav1.ClusterDeletion) {
		f.Edit(f.Management, f.bridge, func() { f.bridge.Spec.OnClusterDeletion = setting })
	}
	onDeletion(infrav1.ClusterDeletionKeepAll)
	f.Eventually(deletion).Should(refusedFor(v))
	onDeletion(infrav1.ClusterDeletionFollowPolicy)
	f.Eventually(deletion).Should(Succeed())

	f.toTenant.cut()
	f.awaitOutage()
	f.Edit(f.Management, f.bridge, func() { f.bridge.Labels = map[string]string{"woken": "before-the-disconnect"} })
	f.Eventually(deletion).Should(refusedFor(v))
}
