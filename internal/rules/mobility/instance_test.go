package mobility_test

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/rules/mobility"
)

const (
	zone     = corev1.LabelTopologyZone
	hostname = corev1.LabelHostname
)

// running is a migratable VM on host a1, of the hosts a1, a2, b1, b2, c1 and c2.
func running(disks ...mobility.Disk) mobility.Instance {
	i := mobility.Instance{Disks: disks, VMI: &kubevirtv1.VirtualMachineInstance{Status: kubevirtv1.VirtualMachineInstanceStatus{
		NodeName:   "a1",
		Conditions: []kubevirtv1.VirtualMachineInstanceCondition{{Type: kubevirtv1.VirtualMachineInstanceIsMigratable, Status: corev1.ConditionTrue}},
	}}}
	for _, name := range []string{"a1", "a2", "b1", "b2", "c1", "c2"} {
		i.Hosts = append(i.Hosts, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{hostname: name, zone: name[:1]}}})
	}
	return i
}

func where(key string, operator corev1.NodeSelectorOperator, values ...string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}},
	}}}
}

func boot(key string, values ...string) mobility.Disk {
	return mobility.Disk{Claim: "root", Class: "slow", Affinity: where(key, corev1.NodeSelectorOpIn, values...)}
}

func plugged(key string, values ...string) mobility.Disk {
	return mobility.Disk{Claim: "data", Hotplugged: true, Affinity: where(key, corev1.NodeSelectorOpIn, values...)}
}

func refused(i mobility.Instance, reason, message string) mobility.Instance {
	said := &i.VMI.Status.Conditions[0]
	said.Status, said.Reason, said.Message = corev1.ConditionFalse, reason, message
	return i
}

func verdict(status metav1.ConditionStatus, reason, words string) OmegaMatcher {
	return And(HaveField("Status", status), HaveField("Reason", reason), HaveField("Message", ContainSubstring(words)))
}

func TestTheVerdictNamesWhatBlocks(t *testing.T) {
	g := NewWithT(t)
	single := mobility.Disk{Claim: "pvc-1", Class: "longhorn", TenantClaim: "shop/db", AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}}
	g.Expect(running(boot(zone, "a")).Migration()).To(verdict("True", "Migratable", ""))
	g.Expect(refused(running(boot(zone, "a"), single), "DisksNotLiveMigratable", "PVC pvc-1 is not shared").Migration()).
		To(verdict("False", "DisksNotLiveMigratable", "lacking on tenant claim shop/db on disk pvc-1 of class longhorn"))
	g.Expect(refused(running(single), "InterfaceNotLiveMigratable", "no masquerade").Migration()).To(verdict("False", "InterfaceNotLiveMigratable", "no masquerade"))
	g.Expect(refused(running(), "", "").Migration()).To(verdict("False", "NotMigratable", ""))
	g.Expect(refused(running(slices.Repeat([]mobility.Disk{single}, 200)...), "DisksNotLiveMigratable", "").Migration().Message).To(HaveSuffix("and 192 more"))
}

func TestAnAttachInProgressDecidesNothing(t *testing.T) {
	i := refused(running(mobility.Disk{Claim: "new"}), "DisksNotLiveMigratable", "cannot migrate VMI: Unable to determine if PVC new is shared")
	NewWithT(t).Expect(i.Migration().Status).To(Equal(metav1.ConditionUnknown))
}

func TestASharedDiskOnOneHostBlocksThoughKubeVirtSeesNoHarm(t *testing.T) {
	g := NewWithT(t)
	i := running(boot(hostname, "a1"), plugged(zone, "a"))
	g.Expect(i.Migration()).To(verdict("False", "NoOtherHost", "no host but a1 can run the VM with disk root of class slow"))
	g.Expect(i.Migration().Message).NotTo(ContainSubstring("data"))
	i.Hosts = nil
	g.Expect(i.Migration()).To(verdict("False", "NoOtherHost", "disk root"))

	g.Expect(running(boot(hostname, "a1", "b1")).Migration().Status).To(Equal(metav1.ConditionTrue), "a replica elsewhere will do")
	g.Expect(running(boot(hostname, "a1", "b1"), plugged(zone, "a")).Migration()).To(verdict("False", "NoOtherHost", "disk root of class slow and disk data"))
}

func TestOnlyADiskThatReachesLessFarThanTheVMIsConfined(t *testing.T) {
	g := NewWithT(t)
	g.Expect(running(plugged(zone, "a")).Confined()).To(HaveLen(1))
	g.Expect(running(plugged(zone, "a", "b", "c")).Confined()).To(BeEmpty())
	g.Expect(running(boot(zone, "a"), plugged(zone, "a")).Confined()).To(BeEmpty())
	pinned := running(plugged(zone, "a"))
	pinned.VMI.Spec.NodeSelector = map[string]string{zone: "a"}
	g.Expect(pinned.Confined()).To(BeEmpty())
	g.Expect(pinned.TargetSelector()).To(BeEmpty())

	blind := running(plugged(zone, "b", "a"), plugged(zone, "a", "c"))
	blind.Hosts = nil
	g.Expect(blind.Confined()).To(HaveLen(2))
	g.Expect(blind.TargetSelector()).To(Equal(map[string]string{zone: "a"}))
	blind.Zones = []string{"a"}
	g.Expect(blind.Confined()).To(BeEmpty())
}

func TestATargetSelectorLeavesTheMostOpenHosts(t *testing.T) {
	g := NewWithT(t)
	i := running(plugged(zone, "a", "b"))
	g.Expect(i.TargetSelector()).To(Equal(map[string]string{zone: "b"}))
	i.Hosts[2].Spec.Unschedulable, i.Hosts[3].Spec.Unschedulable = true, true
	g.Expect(i.TargetSelector()).To(Equal(map[string]string{zone: "a"}))
}

func TestATargetSelectorAdmitsOnlyHostsThatTheDiskReaches(t *testing.T) {
	byName := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"c1"}}},
	}}}
	for affinity, reached := range map[*corev1.NodeSelector][]string{
		where(zone, corev1.NodeSelectorOpIn, "a"):             {"a1", "a2"},
		where(zone, corev1.NodeSelectorOpNotIn, "b", "c"):     {"a1", "a2"},
		where(hostname, corev1.NodeSelectorOpIn, "a1", "c2"):  {"c2"},
		where("slow-disk", corev1.NodeSelectorOpDoesNotExist): {"a2", "b1", "b2", "c2"},
		byName: {"a2", "b1", "b2", "c2"},
	} {
		i := running(mobility.Disk{Claim: "data", Hotplugged: true, Affinity: affinity})
		i.Hosts[4].Labels["slow-disk"] = ""
		var admitted []string
		for _, host := range i.Hosts {
			if labels.SelectorFromSet(i.TargetSelector()).Matches(labels.Set(host.Labels)) {
				admitted = append(admitted, host.Name)
			}
		}
		NewWithT(t).Expect(admitted).To(And(Not(BeEmpty()), HaveEach(BeElementOf(reached))), fmt.Sprint(affinity))
	}
}

func TestARestartMustKeepStateAndFindAnotherHost(t *testing.T) {
	g := NewWithT(t)
	always := &kubevirtv1.VirtualMachine{Spec: kubevirtv1.VirtualMachineSpec{RunStrategy: new(kubevirtv1.RunStrategyAlways)}}
	for words, source := range map[string]kubevirtv1.VolumeSource{
		"container disk x": {ContainerDisk: &kubevirtv1.ContainerDiskSource{}},
		"empty disk x":     {EmptyDisk: &kubevirtv1.EmptyDiskSource{}},
		"ephemeral disk x": {Ephemeral: &kubevirtv1.EphemeralVolumeSource{}},
		"host disk x":      {HostDisk: &kubevirtv1.HostDisk{}},
	} {
		i := running()
		i.VMI.Spec.Volumes = []kubevirtv1.Volume{{Name: "x", VolumeSource: source}}
		g.Expect(i.RestartObstacle(always)).To(ContainSubstring(words))
	}
	g.Expect(running(boot(hostname, "a1")).RestartObstacle(always)).To(ContainSubstring("disk root"))
	g.Expect(running().RestartObstacle(&kubevirtv1.VirtualMachine{Spec: kubevirtv1.VirtualMachineSpec{RunStrategy: new(kubevirtv1.RunStrategyOnce)}})).
		To(ContainSubstring("Once"))

	i := running(boot(zone, "a"), plugged(hostname, "a1"))
	i.VMI.Spec.Volumes = []kubevirtv1.Volume{{Name: "drivers", VolumeSource: kubevirtv1.VolumeSource{ContainerDisk: &kubevirtv1.ContainerDiskSource{}}}}
	i.VMI.Spec.Domain.Devices.Disks = []kubevirtv1.Disk{{Name: "drivers", DiskDevice: kubevirtv1.DiskDevice{CDRom: &kubevirtv1.CDRomTarget{}}}}
	g.Expect(i.RestartObstacle(always)).To(BeEmpty())
	i.VMI.Spec.NodeSelector = map[string]string{hostname: "a1"}
	g.Expect(i.RestartObstacle(always)).To(ContainSubstring("node selector"))
}
