package storage

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// The classes that Untidy returns, in the forms that the backends' manuals give. All bind late.
const (
	// PoolInZoneB is Ceph with one pool, and no allowedTopologies.
	PoolInZoneB = "untidy-pool"
	// PoolPerRack is Ceph with a pool for each rack of zone a.
	PoolPerRack = "untidy-racks"
	// ByZoneID is for zone a, by hosts.ZoneIDKey.
	ByZoneID = "untidy-zone-id"
	// ByAdapter is an array that the hosts with hosts.AdapterKey reach: all of zone b, and part of zone c.
	ByAdapter = "untidy-adapter"
	// WithoutModes is Mayastor, for which CDI knows none.
	WithoutModes = "untidy-no-modes"
)

// Untidy returns classes whose zones are not simply listed. A test installs them, so that the demo stays short.
func Untidy() []*storagev1.StorageClass {
	const late = storagev1.VolumeBindingWaitForFirstConsumer
	allowing := func(c *storagev1.StorageClass, key, value string) *storagev1.StorageClass {
		c.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: key, Values: []string{value}}}}}
		return c
	}
	return []*storagev1.StorageClass{
		pooled(PoolInZoneB, late, "zone", hosts.ZoneB),
		pooled(PoolPerRack, late, "rack", hosts.ZoneA+"-rack-1", hosts.ZoneA+"-rack-2"),
		allowing(class(ByZoneID, LINSTOR, late), hosts.ZoneIDKey, "id-of-"+hosts.ZoneA),
		allowing(class(ByAdapter, HPE, late), hosts.AdapterKey, "fc"),
		class(WithoutModes, "io.openebs.csi-mayastor", late),
	}
}
