package storage

import (
	"fmt"
	"hash/crc32"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// exportAttributes returns what a CSI driver writes into a volume's PersistentVolume about its NFS export. No server is there.
func exportAttributes(provisioner, volume string, claim *corev1.PersistentVolumeClaim) map[string]string {
	switch {
	case provisioner == NFS:
		return map[string]string{"server": "198.18.255.1", "share": "/volumes", "subdir": volume}
	case provisioner == LINSTOR && *claim.Spec.VolumeMode == corev1.PersistentVolumeFilesystem && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany):
		// One port for each volume.
		port := 1000 + crc32.ChecksumIEEE([]byte(volume))%60000
		return map[string]string{LINSTOR + "/nfs-export": fmt.Sprintf("nfs://linstor-csi-nfs.piraeus.svc:%d/%s", port, volume)}
	}
	return nil
}
