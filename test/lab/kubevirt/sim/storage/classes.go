// Package storage imitates the infra cluster's storage drivers: provisioning, expansion, clones and snapshots.
package storage

import (
	"context"
	"encoding/json"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

// The StorageClasses that the simulator installs. All allow expansion and delete released volumes.
const (
	// Replicated is the default: LINSTOR, reachable from every host, ReadWriteMany block, bound immediately.
	Replicated = "replicated"
	// ZoneA, ZoneB and ZoneC are Ceph pools in one zone each, bound late.
	ZoneA = "ceph-zone-a"
	ZoneB = "ceph-zone-b"
	ZoneC = "ceph-zone-c"
	// MultiZone has a Ceph pool in each of zones a and b. A volume lands in the zone of its first consumer.
	MultiZone = "ceph-multi-zone"
	// MultiZoneImmediate has the same pools, and the provisioner picks one.
	MultiZoneImmediate = "ceph-multi-zone-immediate"
	// SingleWriter is Longhorn: reachable from every host, but only ReadWriteOnce, so it blocks live migration.
	// As in Longhorn's own default class, its volumes are filesystems.
	SingleWriter = "longhorn"
	// SharedFilesystem is NFS: ReadWriteMany in Filesystem mode only, so filesystem overhead applies.
	SharedFilesystem = "nfs"
	// NodeLocal is TopoLVM: a volume stays on the host of its first consumer.
	NodeLocal = "local"
)

// DefaultClassAnnotation marks Kubernetes' default StorageClass.
const DefaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"

const defaultSnapshotClassAnnotation = "snapshot.storage.kubernetes.io/is-default-class"

// Install creates the StorageClasses, and the CSIDriver and VolumeSnapshotClass of each backend that has them.
func Install(ctx context.Context, c client.Client) error {
	late, immediate := storagev1.VolumeBindingWaitForFirstConsumer, storagev1.VolumeBindingImmediate
	replicated := class(Replicated, LINSTOR, immediate)
	replicated.Annotations = map[string]string{DefaultClassAnnotation: "true"}
	replicated.Parameters = map[string]string{remoteAccessParameter: "true", LINSTOR + "/placementCount": "3"}
	singleWriter := class(SingleWriter, Longhorn, immediate)
	singleWriter.Parameters = map[string]string{fsTypeParameter: "ext4"}
	objects := []client.Object{
		replicated,
		CephClass(ZoneA, late, hosts.ZoneA),
		CephClass(ZoneB, late, hosts.ZoneB),
		CephClass(ZoneC, late, hosts.ZoneC),
		CephClass(MultiZone, late, hosts.ZoneA, hosts.ZoneB),
		CephClass(MultiZoneImmediate, immediate, hosts.ZoneA, hosts.ZoneB),
		singleWriter,
		class(SharedFilesystem, NFS, immediate),
		class(NodeLocal, TopoLVM, late),
	}
	for name, backend := range backends {
		if backend.withoutCSI {
			continue
		}
		objects = append(objects, &storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       storagev1.CSIDriverSpec{AttachRequired: new(false)},
		})
		if backend.SnapshotClass != "" {
			objects = append(objects, &snapshotv1.VolumeSnapshotClass{
				ObjectMeta:     metav1.ObjectMeta{Name: backend.SnapshotClass, Annotations: map[string]string{defaultSnapshotClassAnnotation: "true"}},
				Driver:         name,
				DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
			})
		}
	}
	return loop.Create(ctx, c, objects...)
}

func class(name, provisioner string, mode storagev1.VolumeBindingMode) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: name},
		Provisioner:          provisioner,
		VolumeBindingMode:    &mode,
		AllowVolumeExpansion: new(true),
	}
}

// CephClass returns a class with one Ceph pool in each of the zones.
func CephClass(name string, mode storagev1.VolumeBindingMode, zones ...string) *storagev1.StorageClass {
	ceph := pooled(name, mode, "zone", zones...)
	ceph.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
		{Key: corev1.LabelTopologyRegion, Values: []string{hosts.Region}},
		{Key: corev1.LabelTopologyZone, Values: zones},
	}}}
	return ceph
}

// pool is an entry of Ceph's topologyConstrainedPools.
type pool struct {
	Name     string    `json:"poolName"`
	Segments []segment `json:"domainSegments"`
}

type segment struct {
	Label string `json:"domainLabel"`
	Value string `json:"value"`
}

// pooled returns a Ceph class with a pool for each value of a label.
func pooled(name string, mode storagev1.VolumeBindingMode, label string, values ...string) *storagev1.StorageClass {
	var pools []pool
	for _, value := range values {
		pools = append(pools, pool{value, []segment{{label, value}}})
	}
	encoded, _ := json.Marshal(pools) // Strings always encode.
	ceph := class(name, Ceph, mode)
	ceph.Parameters = map[string]string{zonalPoolsParameter: string(encoded)}
	return ceph
}

// BindsLate reports whether the class waits for a consumer.
func BindsLate(class *storagev1.StorageClass) bool {
	return class != nil && class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}
