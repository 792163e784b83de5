package storagebridge_test

import (
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/internal/rules/classes"
)

const snapshots = infrav1.SnapshotClassesPropagatedCondition

func snapshotClass(name, driver string) *snapshotv1.VolumeSnapshotClass {
	return &snapshotv1.VolumeSnapshotClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Driver: driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete}
}

func (f *fixture) snapshotClasses() (mapping, error) {
	var list snapshotv1.VolumeSnapshotClassList
	err := f.tenant.Client.List(f.T.Context(), &list)
	m := mapping{}
	for _, c := range list.Items {
		if m[c.Name] = c.Parameters["infraSnapshotClassName"]; c.Annotations[classes.SnapshotDefaultMark] == "true" {
			m[c.Name] += "*"
		}
	}
	return m, err
}

func TestSnapshotClassesFollowThePropagatedClasses(t *testing.T) {
	f := setup(t)
	kept := snapshotClass("kept", remote)
	kept.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain
	f.infra.Create(t, class("ceph", remote), class("lvm", local), kept, snapshotClass("rbd", remote), snapshotClass("thin", local))
	f.create()
	f.await(snapshots, infrav1.ReasonPropagated)
	f.Expect(f.snapshotClasses()).To(Equal(mapping{"kept": "kept", "rbd": "rbd", "kubevirt": "*"}))
	f.Expect(read(f, f.tenant, snapshotClass("kept", ""))).To(And(HaveField("Driver", infrav1.CSIDriverName), HaveField("DeletionPolicy", kept.DeletionPolicy)))
	f.Expect(f.policy()).To(HaveField("SnapshotClasses", ContainElement(controller.SnapshotClass{InfraClass: "rbd", StorageClasses: []string{"ceph"}})))

	snapshot := &snapshotv1.VolumeSnapshotContent{ObjectMeta: metav1.ObjectMeta{Name: "snapshot"}, Spec: snapshotv1.VolumeSnapshotContentSpec{
		VolumeSnapshotClassName: new("kept"), Source: snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: new("data")},
		Driver: infrav1.CSIDriverName, DeletionPolicy: kept.DeletionPolicy, VolumeSnapshotRef: corev1.ObjectReference{Namespace: "app", Name: "snapshot"},
	}}
	own := snapshotClass("own", infrav1.CSIDriverName)
	own.Annotations = map[string]string{classes.SnapshotDefaultMark: "true"}
	f.tenant.Create(t, snapshot, own)
	f.Delete(f.infra, kept)
	f.Delete(f.tenant, snapshotClass("rbd", ""))
	f.Eventually(f.policy).Should(HaveField("SnapshotClasses", HaveLen(1)))
	f.Eventually(f.snapshotClasses).Should(Equal(mapping{"kept": "kept", "rbd": "rbd", "kubevirt": "", "own": "*"}))

	f.Delete(f.tenant, snapshot)
	f.Eventually(f.snapshotClasses).Should(Equal(mapping{"rbd": "rbd", "kubevirt": "", "own": "*"}))
}

func TestSnapshotClassesArriveWithTheTenantsCRDs(t *testing.T) {
	f := setup(t)
	f.Delete(f.tenant, snapshotClassCRD())
	f.AwaitGone(f.tenant, snapshotClassCRD())
	f.infra.Create(t, snapshotClass("rbd", remote))
	f.createReady()
	f.await(snapshots, infrav1.ReasonNoSnapshots, "no snapshot CRDs")

	f.installSnapshotCRDs(f.tenant)
	f.Eventually(f.snapshotClasses).Should(HaveKey("rbd"))
}
