package classes

import (
	"cmp"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const (
	// SnapshotClassCRD names the CRD that a cluster with snapshots has.
	SnapshotClassCRD = "volumesnapshotclasses.snapshot.storage.k8s.io"
	// SnapshotDefaultMark makes a VolumeSnapshotClass the default for its driver.
	SnapshotDefaultMark = "snapshot.storage.kubernetes.io/is-default-class"
)

// SnapshotClass is an infra VolumeSnapshotClass that a tenant can use.
type SnapshotClass struct {
	Name           string
	DeletionPolicy snapshotv1.DeletionPolicy
	// StorageClasses are the propagated infra classes that it serves, sorted.
	StorageClasses []string
}

// Snapshots returns the infra snapshot classes that serve a propagated class: the defaults first, then by name.
func (i Infra) Snapshots(available []*snapshotv1.VolumeSnapshotClass, propagated []infrav1.PropagatedClass) []SnapshotClass {
	rank := func(class *snapshotv1.VolumeSnapshotClass) int {
		if class.Annotations[SnapshotDefaultMark] == "true" {
			return 0
		}
		return 1
	}
	var matched []SnapshotClass
	for _, class := range slices.SortedFunc(slices.Values(available), func(a, b *snapshotv1.VolumeSnapshotClass) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name))
	}) {
		var served []string
		for _, p := range propagated {
			if storage := find(i.Classes, p.InfraClass); storage != nil && storage.Provisioner == class.Driver && !p.Alias {
				served = append(served, p.InfraClass)
			}
		}
		if slices.Sort(served); len(served) > 0 {
			matched = append(matched, SnapshotClass{Name: class.Name, DeletionPolicy: class.DeletionPolicy, StorageClasses: served})
		}
	}
	return matched
}
