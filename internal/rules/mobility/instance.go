package mobility

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/reported"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Instance is a running VMI and what surrounds it.
type Instance struct {
	VMI   *kubevirtv1.VirtualMachineInstance
	Disks []Disk
	// Hosts is empty if they are not known. Then only the volumes' own terms are judged, by Keys and Zones.
	Hosts []*corev1.Node
	Keys  topology.Keys
	// Zones are where the VM may run, or empty for anywhere.
	Zones []string
}

// Migration returns KubeVirt's verdict with the culprit named. It adds the one rule that KubeVirt lacks: there must be
// a host to go to.
func (i Instance) Migration() Verdict {
	said := reported.ByVMI(i.VMI, kubevirtv1.VirtualMachineInstanceIsMigratable)
	if said.Type == "" {
		return undetermined("KubeVirt has yet to say whether the VM can migrate")
	}
	if said.Status == corev1.ConditionTrue {
		if obstacle := i.tie(i.Disks); obstacle != "" {
			return blocked(infrav1.ReasonNoOtherHost, "%s", obstacle)
		}
		return Verdict{Status: metav1.ConditionTrue, Reason: infrav1.ReasonMigratable}
	}
	if said.Reason == kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable {
		if unshared := filter(i.Disks, Disk.Unshared); len(unshared) > 0 {
			return notShared(unshared)
		}
		// KubeVirt says this for a moment during every attach.
		if strings.Contains(said.Message, "Unable to determine") {
			return undetermined("%s", said.Message)
		}
	}
	return blocked(cmp.Or(said.Reason, kubevirtv1.VirtualMachineInstanceReasonNotMigratable), "%s", said.Message)
}

// Unshared is true of a disk that is known to lack ReadWriteMany.
func (d Disk) Unshared() bool {
	return len(d.AccessModes) > 0 && !slices.Contains(d.AccessModes, corev1.ReadWriteMany)
}

func notShared(disks []Disk) Verdict {
	return blocked(kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable, "migration needs ReadWriteMany, which is lacking on %s", Describe(disks))
}
