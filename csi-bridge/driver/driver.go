// Package driver holds what the CSI controller and node services share: the names that they agree on, the identity
// service, the gRPC server and a lock per key.
package driver

import infrav1 "github.com/capi-berth/berth/api/v1alpha1"

// Keys of a volume's context. They are kubevirt-csi's, because existing PersistentVolumes carry them.
const (
	// SerialKey holds the serial that the disk has in the guest. It is never recomputed: a DataVolume restored from a
	// backup has a new UID, while the PersistentVolume keeps the old one.
	SerialKey = "serial"
	// BusKey holds BusSCSI or BusVirtio.
	BusKey = "bus"
	// NFSKey is "true" on a shared filesystem, as Cozystack has it. It is for the way back, and decides nothing.
	NFSKey = "nfsVolume"
)

// SizeKey holds, in a volume's context, the bytes that its disk has at least. A volume need not have it.
const SizeKey = "size"

// FreshKey is "true" in the publish context of a new volume's first attachment. Whatever the disk holds, nobody wrote.
const FreshKey = "fresh"

// Keys of a shared filesystem's publish context.
const (
	// ExportKey holds the URL of its export. It is Cozystack's, because existing VolumeAttachments carry it.
	ExportKey = "nfsExport"
	// OptionsKey holds the mount options of the infra cluster, separated by commas.
	OptionsKey = "nfsOptions"
	// LayoutKey holds its layout, if that is certain.
	LayoutKey = "layout"
	// LayoutHintKey holds the layout that the operator expects otherwise.
	LayoutHintKey = "layoutHint"
)

// The buses that a disk can be hot-plugged on.
const (
	BusSCSI   = string(infrav1.BusSCSI)
	BusVirtio = string(infrav1.BusVirtio)
)

// Filesystems are those that a volume may hold: the ones that kubevirt-csi could make.
var Filesystems = []string{"ext2", "ext3", "ext4", "xfs"}

// VirtioSerialLength is how much of a serial a guest sees on the virtio bus.
const VirtioSerialLength = 20

// Every node reports this topology segment, with or without a zone, because external-provisioner fails on a node that
// reports no keys.
const (
	TopologyKey   = "berth.cluster.x-k8s.io/bridged"
	TopologyValue = "true"
)
