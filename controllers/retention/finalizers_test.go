package retention_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestDeletingOnlyTheBridgeDeletesNoDataAndFreesTheRest(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	v := f.volume("data", del)
	f.Delete(f.Management, f.bridge)
	f.Skip(time.Minute, f.bridge)
	f.AwaitGone(f.Management, f.bridge)
	f.Eventually(f.finalizers(f.cluster)).Should(ConsistOf(clusterv1.ClusterFinalizer))
	f.Eventually(f.finalizers(f.credential)).Should(BeEmpty())
	f.Expect(f.credential.Labels).NotTo(HaveKey(infrav1.HeldLabel))
	f.Expect(f.tenancy(v.DataVolume)()).To(HaveField("Disposable", false))
	f.expectKept(v.DataVolume, "")
}

func TestTheCredentialAndTheBridgeMayBeDeletedBeforeTheCluster(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	// The namespace's deletion outlasts any grace period. There is no controller here to carry it out.
	f.Delete(f.Management, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}, f.credential, &corev1.Secret{ObjectMeta: f.Meta("c-kubeconfig")}, f.bridge)
	f.Await(f.bridge, settled, infrav1.ReasonWaitingForClusterDeletion, "namespace")

	f.deleteCluster()
	f.expectDeleted(v.DataVolume)
	f.AwaitGone(f.Management, f.bridge)
	f.AwaitGone(f.Management, f.credential)
}

func TestABridgeThatIsDeletedJustBeforeItsClusterStillSettlesIt(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.Delete(f.Management, f.bridge)
	f.deleteCluster()
	f.expectDeleted(v.DataVolume)
	f.AwaitGone(f.Management, f.bridge)
}

func TestASharedCredentialStaysUntilItsLastBridgeHasRemovedItsAccount(t *testing.T) {
	f := setup(t)
	other, otherBridge := f.addCluster("other", f.Unique("other"))
	f.Edit(f.Management, otherBridge, func() { otherBridge.Finalizers = append(otherBridge.Finalizers, infrav1.AccountFinalizer) })
	f.Delete(f.Management, f.credential, other, otherBridge)
	f.dropFinalizer(other, clusterv1.ClusterFinalizer)
	f.AwaitGone(f.Management, other)
	f.deleteCluster()
	f.Delete(f.Management, f.bridge)
	f.AwaitGone(f.Management, f.bridge)
	f.Consistently(f.finalizers(f.credential)).Should(ConsistOf(infrav1.VolumesFinalizer))

	f.dropFinalizer(otherBridge, infrav1.AccountFinalizer)
	f.AwaitGone(f.Management, f.credential)
}

func TestAClusterThatIsMovedAwayKeepsItsVolumesAndFreesItsCredential(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	// clusterctl also pauses the cluster, and deletes the bridge first. Neither may be what saves the data.
	move := func(obj client.Object) {
		f.Edit(f.Management, obj, func() { obj.GetAnnotations()[clusterctlv1.DeleteForMoveAnnotation] = "" })
	}
	move(f.cluster)
	f.Delete(f.Management, f.cluster)
	f.dismantle()
	f.Consistently(f.tenancy(v.DataVolume)).Should(HaveField("ConfirmedFor", BeZero()))
	move(f.bridge)
	f.remove(f.Management, f.bridge)

	f.Eventually(f.finalizers(f.credential)).Should(BeEmpty())
	f.expectKept(v.DataVolume, "")
}

func TestAClusterThatIsSimplyNotFoundKeepsItsVolumes(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	pause := func(paused bool) {
		f.Edit(f.Management, f.bridge, func() {
			if f.bridge.Annotations[clusterv1.PausedAnnotation] = ""; !paused {
				delete(f.bridge.Annotations, clusterv1.PausedAnnotation)
			}
		})
	}
	pause(true)
	f.remove(f.Management, f.cluster)
	pause(false)
	f.Delete(f.Management, f.bridge)
	f.AwaitGone(f.Management, f.bridge)
	f.expectKept(v.DataVolume, "")
}

func TestAPausedClusterThatLosesItsIDKeepsItsBridgeAsItIs(t *testing.T) {
	f := setup(t)
	// Package storagebridge says so, and would fight with anybody who said otherwise.
	paused := metav1.Condition{Type: clusterv1.PausedCondition, Status: metav1.ConditionTrue, Reason: clusterv1.PausedReason, LastTransitionTime: metav1.Now()}
	f.Await(f.bridge, infrav1.VolumesRecordedCondition, infrav1.ReasonRecorded)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused, f.cluster.Annotations = new(true), nil })
	f.Edit(f.Management, f.bridge, func() { meta.SetStatusCondition(&f.bridge.Status.Conditions, paused) })
	f.Consistently(controllertest.Read(f.Fixture, f.Management, f.bridge)).Should(HaveField("Status.Conditions", ContainElement(HaveField("Reason", clusterv1.PausedReason))))
}
