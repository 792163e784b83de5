package storage

import corev1 "k8s.io/api/core/v1"

// What XFS keeps of a volume: its log and fixed reserves, and a share for metadata. Together they give the 172 MiB that
// it was seen to keep of 10.6 GiB, and the 248 MiB of 21.3 GiB.
const (
	filesystemReserve = 96 * MiB
	filesystemShare   = 0.007
)

// Room returns how much of a bound Filesystem claim CDI and KubeVirt count on: the free space of its empty filesystem,
// but no more than was requested.
func Room(claim *corev1.PersistentVolumeClaim) int64 {
	capacity := claim.Status.Capacity.Storage().Value()
	// XFS refuses the tiny volumes that tests like.
	kept := min(filesystemReserve, capacity/4) + int64(float64(capacity)*filesystemShare)
	return min(capacity-kept, claim.Spec.Resources.Requests.Storage().Value())
}

// GrowImage gives the disk image on a bound Filesystem claim a size, in whole MiB, unless it is larger already.
func (d *Driver) GrowImage(claim *corev1.PersistentVolumeClaim, size int64) error {
	return grow(d.Path(claim.Spec.VolumeName), 0, size/MiB*MiB)
}
