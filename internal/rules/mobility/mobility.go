// Package mobility tells whether a VM can leave its host: by live migration, by a restart, and for which other hosts.
package mobility

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Verdict says whether a VM can migrate, in the terms of a condition.
type Verdict struct {
	Status  metav1.ConditionStatus `json:"status"`
	Reason  string                 `json:"reason"`
	Message string                 `json:"message"`
}

// ReasonUndetermined is the reason of every verdict whose status is Unknown.
const ReasonUndetermined = "Undetermined"

func blocked(reason, format string, args ...any) Verdict {
	return Verdict{Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func undetermined(format string, args ...any) Verdict {
	return Verdict{Status: metav1.ConditionUnknown, Reason: ReasonUndetermined, Message: fmt.Sprintf(format, args...)}
}

// Disk is a claim that a VM uses. What could not be read is left empty.
type Disk struct {
	Claim, Class string
	AccessModes  []corev1.PersistentVolumeAccessMode
	Hotplugged   bool
	// Affinity is the bound volume's.
	Affinity *corev1.NodeSelector
	// TenantClaim is namespace/name of the tenant's claim that a bridged volume serves.
	TenantClaim string
}

// String names the disk by all that is known of it.
func (d Disk) String() string {
	text := "disk " + d.Claim
	if d.TenantClaim != "" {
		text = "tenant claim " + d.TenantClaim + " on " + text
	}
	if d.Class != "" {
		text += " of class " + d.Class
	}
	return text
}

// Disks returns the claims that a VMI lists, with what its own status tells of them.
func Disks(vmi *kubevirtv1.VirtualMachineInstance) []Disk {
	modes := map[string][]corev1.PersistentVolumeAccessMode{}
	for _, status := range vmi.Status.VolumeStatus {
		if info := status.PersistentVolumeClaimInfo; info != nil {
			modes[status.Name] = info.AccessModes
		}
	}
	var disks []Disk
	for _, volume := range vmi.Spec.Volumes {
		if claim, hotplugged := claimOf(volume); claim != "" {
			disks = append(disks, Disk{Claim: claim, Hotplugged: hotplugged, AccessModes: modes[volume.Name]})
		}
	}
	return disks
}

func claimOf(volume kubevirtv1.Volume) (name string, hotplugged bool) {
	switch {
	case volume.DataVolume != nil:
		return volume.DataVolume.Name, volume.DataVolume.Hotpluggable
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName, volume.PersistentVolumeClaim.Hotpluggable
	}
	return "", false
}

func filter(disks []Disk, keep func(Disk) bool) []Disk {
	return slices.DeleteFunc(slices.Clone(disks), func(disk Disk) bool { return !keep(disk) })
}

// Describe names some disks. It cuts a long list short, as a VM may have 256.
func Describe(disks []Disk) string {
	const most = 8
	var names []string
	for _, disk := range disks[:min(most, len(disks))] {
		names = append(names, disk.String())
	}
	if len(disks) > most {
		names = append(names, fmt.Sprintf("%d more", len(disks)-most))
	}
	return strings.Join(names, " and ")
}
