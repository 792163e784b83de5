package sim_test

import (
	"fmt"
	"net/http"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func TestAVMRunsWhereItsDiskIsAndLeavesNothingBehind(t *testing.T) {
	f := parallel(t)
	vm := f.newVM("vm", storage.ZoneB)
	vm.Labels, vm.Spec.Template.ObjectMeta.Labels = map[string]string{"of": "vm"}, map[string]string{"of": "template"}
	vmi := f.boot(vm)

	f.Expect(f.zoneOf(vmi.Status.NodeName)).To(Equal(hosts.ZoneB))
	f.Expect(vmi.Labels).To(Equal(map[string]string{"of": "template", kubevirtv1.NodeNameLabel: vmi.Status.NodeName}))
	volume := f.volumeOf("vm-root")
	f.Expect(volume).To(bePinnedTo(corev1.LabelTopologyZone, hosts.ZoneB))
	file := f.file("vm-root")

	f.delete(vm)
	for _, obj := range []client.Object{vm, vmi, f.blank("vm-root", ""), volume} {
		f.awaitGone(obj)
	}
	f.Expect(f.pods()).To(BeEmpty())
	f.Expect(file).NotTo(BeAnExistingFile())
}

func TestThirtyVMsStartAndThenNothingIsWritten(t *testing.T) {
	f := serial(t)
	for i := range 30 {
		f.Expect(f.submit(f.newVM(fmt.Sprint("vm-", i), storage.MultiZone))).To(Succeed())
	}
	for i := range 30 {
		f.Expect(f.zoneOf(f.awaitReady(fmt.Sprint("vm-", i)).Status.NodeName)).To(BeElementOf(hosts.ZoneA, hosts.ZoneB))
		f.Eventually(read[cdiv1.DataVolume](f, fmt.Sprintf("vm-%d-root", i))).Should(inPhase(cdiv1.Succeeded))
	}
	versions := func() (all []string) {
		for _, kind := range []string{"VirtualMachineList", "VirtualMachineInstanceList"} {
			list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: kubevirtv1.GroupVersion.String(), Kind: kind}}
			f.Expect(cluster.Client.List(f.ctx, list, client.InNamespace(f.namespace))).To(Succeed())
			for _, item := range list.Items {
				all = append(all, item.ResourceVersion)
			}
		}
		return all
	}
	f.Eventually(func(g Gomega) { g.Consistently(versions, "1500ms").Should(And(HaveLen(60), Equal(versions()))) }).Should(Succeed())

	f.Expect(f.vms.DeleteCollection(f.ctx, metav1.DeleteOptions{}, metav1.ListOptions{})).To(Succeed())
	f.Eventually(versions).Should(BeEmpty())
}

func TestAVMThatNoHostFitsSaysSoUntilItsSelectorIsMended(t *testing.T) {
	f := parallel(t)
	vm := f.newVM("vm", storage.ZoneA)
	vm.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: hosts.ZoneC}
	f.Expect(f.submit(vm)).To(Succeed())
	f.Eventually(f.vm("vm")).Should(And(showing(kubevirtv1.VirtualMachineStatusUnschedulable),
		haveCondition(virt.PodScheduled, corev1.ConditionFalse, corev1.PodReasonUnschedulable, "didn't find available persistent volumes")))

	stuck := get[kubevirtv1.VirtualMachineInstance](f, "vm")
	f.Expect(f.edit(vm, func() { vm.Spec.Template.Spec.NodeSelector = nil })).To(Succeed())
	f.Expect(f.vms.Restart(f.ctx, "vm", &kubevirtv1.RestartOptions{})).To(Succeed())
	f.Expect(f.zoneOf(f.awaitSuccessor(stuck).Status.NodeName)).To(Equal(hosts.ZoneA))
}

func TestADiskWithoutAPopulatorIsBoundByAStandIn(t *testing.T) {
	f := parallel(t)
	vm := f.newVM("vm", storage.NodeLocal)
	vm.Spec.DataVolumeTemplates[0].Annotations = withoutPopulator()
	vmi := f.boot(vm)
	f.Expect(f.volumeOf("vm-root")).To(bePinnedTo(corev1.LabelHostname, vmi.Status.NodeName))
	f.Expect(f.pods()).To(HaveLen(1))
}

func TestDiskTroubleShowsInTheVM(t *testing.T) {
	f := parallel(t)
	unreachable := f.newVM("unreachable", storage.ZoneA)
	unreachable.Spec.DataVolumeTemplates[0].Spec.Source = &cdiv1.DataVolumeSource{HTTP: &cdiv1.DataVolumeSourceHTTP{URL: "https://" + cdi.BadHost + "/disk.img"}}
	missing := f.newVM("missing", "")
	missing.Spec.DataVolumeTemplates = nil
	f.create(unreachable, missing, f.newVM("classless", "no-such-class"))

	f.Eventually(f.vm("unreachable")).Should(showing(kubevirtv1.VirtualMachineStatusDataVolumeError))
	f.Expect(get[cdiv1.DataVolume](f, "unreachable-root")).To(haveCondition(cdiv1.DataVolumeRunning, corev1.ConditionFalse, "Error", "no such host"))
	f.Eventually(f.vm("classless")).Should(And(showing(kubevirtv1.VirtualMachineStatusProvisioning), HaveField("Status.Created", false)))
	f.Eventually(f.vm("missing")).Should(showing(kubevirtv1.VirtualMachineStatusPvcNotFound))

	f.create(f.blank("missing-root", ""))
	f.awaitReady("missing")
}

func TestAGuestBootsOnlyWithUserDataUnderKubeVirtsKey(t *testing.T) {
	f := parallel(t)
	secret := &corev1.Secret{ObjectMeta: f.meta("bootstrap"), StringData: map[string]string{"value": "#cloud-config"}}
	vm := f.newVM("vm", "")
	virt.Plug(&vm.Spec.Template.Spec, kubevirtv1.Volume{Name: "cloudinit", VolumeSource: kubevirtv1.VolumeSource{
		CloudInitConfigDrive: &kubevirtv1.CloudInitConfigDriveSource{UserDataSecretRef: &corev1.LocalObjectReference{Name: secret.Name}},
	}}, nil)
	f.create(vm, secret)
	f.Eventually(f.vm("vm")).Should(HaveField("Status.Conditions", ContainElement(HaveField("Message", ContainSubstring("no cloud-init data-source")))))

	f.Expect(f.edit(secret, func() { secret.Data["userdata"] = secret.Data["value"] })).To(Succeed())
	f.awaitReady("vm")
}

func TestEveryInterfaceGetsNewAddressesOnARestart(t *testing.T) {
	f := parallel(t)
	vm := f.newVM("vm", "")
	spec := &vm.Spec.Template.Spec
	spec.Networks = append(spec.Networks, kubevirtv1.Network{Name: "lan", NetworkSource: kubevirtv1.NetworkSource{Multus: &kubevirtv1.MultusNetwork{NetworkName: "lan"}}})
	spec.Domain.Devices.Interfaces = append(spec.Domain.Devices.Interfaces, kubevirtv1.Interface{Name: "lan"})
	first := f.boot(vm)
	f.Expect(f.vms.Restart(f.ctx, "vm", &kubevirtv1.RestartOptions{})).To(Succeed())
	second := f.awaitSuccessor(first)

	f.Expect(second.Status.Interfaces).To(HaveExactElements(HaveField("Name", "default"), HaveField("Name", "lan")))
	for i, nic := range second.Status.Interfaces {
		f.Expect(nic.IPs).To(HaveExactElements(nic.IP, HavePrefix("2001:db8:"), HavePrefix("fe80::")))
		f.Expect(nic.IP).NotTo(Equal(first.Status.Interfaces[i].IP))
	}
}

func TestRunStrategiesDecideWhatFollowsAnEnd(t *testing.T) {
	for _, c := range []struct {
		strategy        kubevirtv1.VirtualMachineRunStrategy
		crash, restarts bool
	}{
		{kubevirtv1.RunStrategyAlways, false, true},
		{kubevirtv1.RunStrategyRerunOnFailure, true, true},
		{kubevirtv1.RunStrategyRerunOnFailure, false, false},
		{kubevirtv1.RunStrategyOnce, true, false},
	} {
		t.Run(fmt.Sprintf("%s, crash %t", c.strategy, c.crash), func(t *testing.T) {
			f := parallel(t)
			vm := f.newVM("vm", "")
			vm.Spec.RunStrategy = &c.strategy
			first := f.boot(vm)
			end := simulator.PowerOff
			if c.crash {
				end = simulator.Crash
			}
			f.Expect(end(f.ctx, f.key("vm"))).To(Succeed())
			if c.restarts {
				f.awaitSuccessor(first)
				return
			}
			f.Eventually(f.vm("vm")).Should(showing(kubevirtv1.VirtualMachineStatusStopped))
			f.Consistently(f.vm("vm")).Should(showing(kubevirtv1.VirtualMachineStatusStopped))
		})
	}
}

func TestStartAndStop(t *testing.T) {
	for _, strategy := range []kubevirtv1.VirtualMachineRunStrategy{kubevirtv1.RunStrategyManual, kubevirtv1.RunStrategyHalted} {
		t.Run(string(strategy), func(t *testing.T) {
			f := parallel(t)
			vm := f.newVM("vm", "")
			vm.Spec.RunStrategy = &strategy
			f.create(vm)
			f.Expect(f.vms.Stop(f.ctx, "vm", &kubevirtv1.StopOptions{})).To(beRefused(http.StatusConflict, "VM is not running"))
			f.Expect(f.vms.Start(f.ctx, "vm", &kubevirtv1.StartOptions{})).To(Succeed())
			vmi := f.awaitReady("vm")
			f.Expect(f.vms.Start(f.ctx, "vm", &kubevirtv1.StartOptions{})).To(beRefused(http.StatusConflict, "VM is already running"))
			f.Expect(f.vms.Stop(f.ctx, "vm", &kubevirtv1.StopOptions{})).To(Succeed())
			f.awaitGone(vmi)
			f.Eventually(f.vm("vm")).Should(And(showing(kubevirtv1.VirtualMachineStatusStopped), HaveField("Status.StateChangeRequests", BeEmpty()),
				haveCondition(kubevirtv1.VirtualMachineReady, corev1.ConditionFalse, "VMINotExists", "")))
		})
	}
}

func TestPlacementIsUpdatedLiveAndTheRestNeedsARestart(t *testing.T) {
	f := parallel(t)
	vm := f.newVM("vm", "")
	vmi := f.boot(vm)
	selector := map[string]string{corev1.LabelTopologyRegion: hosts.Region}
	f.Expect(f.edit(vm, func() { vm.Spec.Template.Spec.NodeSelector = selector })).To(Succeed())
	f.Eventually(f.vmi("vm")).Should(HaveField("Spec.NodeSelector", selector))
	needsRestart := haveCondition(kubevirtv1.VirtualMachineRestartRequired, corev1.ConditionTrue, "", "")
	f.Consistently(f.vm("vm")).ShouldNot(needsRestart)

	f.Expect(f.edit(vm, func() { vm.Spec.Template.Spec.Hostname = "other" })).To(Succeed())
	f.Eventually(f.vm("vm")).Should(needsRestart)
	f.Expect(f.edit(vmi, func() { vmi.Spec.Hostname = "other" })).To(beRefused(http.StatusUnprocessableEntity, "update of VMI object is restricted"))
}

func TestInstancetypesSizeAVMAndPreferencesChooseItsClass(t *testing.T) {
	f := parallel(t)
	f.create(&instancetypev1.VirtualMachineClusterInstancetype{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace},
		Spec: instancetypev1.VirtualMachineInstancetypeSpec{
			CPU: instancetypev1.CPUInstancetype{Guest: 4}, Memory: instancetypev1.MemoryInstancetype{Guest: resource.MustParse("8Gi")},
		},
	}, &instancetypev1.VirtualMachinePreference{
		ObjectMeta: f.meta("zonal"),
		Spec:       instancetypev1.VirtualMachinePreferenceSpec{Volumes: &instancetypev1.VolumePreferences{PreferredStorageClassName: storage.ZoneC}},
	})
	vm := f.newVM("vm", "")
	vm.Spec.Instancetype = &kubevirtv1.InstancetypeMatcher{Name: f.namespace}
	vm.Spec.Preference = &kubevirtv1.PreferenceMatcher{Name: "zonal", Kind: "VirtualMachinePreference"}
	f.Expect(f.submit(vm)).To(beRefused(http.StatusUnprocessableEntity, "domain.memory conflicts with selected instance type"))

	vm.Spec.Template.Spec.Domain.Memory = nil
	vmi := f.boot(vm)
	f.Expect(vmi.Spec.Domain).To(And(HaveField("CPU.Sockets", uint32(4)), HaveField("Memory.Guest.String()", "8Gi")))
	f.Expect(f.zoneOf(vmi.Status.NodeName)).To(Equal(hosts.ZoneC))
}

func TestAdmissionRefusesMalformedVMs(t *testing.T) {
	f := parallel(t)
	for message, spoil := range map[string]func(*kubevirtv1.VirtualMachineSpec){
		"RunStrategy must be specified": func(s *kubevirtv1.VirtualMachineSpec) { s.RunStrategy = nil },
		"mutually exclusive":            func(s *kubevirtv1.VirtualMachineSpec) { s.Running = new(true) },
		"must be referenced":            func(s *kubevirtv1.VirtualMachineSpec) { s.DataVolumeTemplates[0].Name = "other" },
		"differs from VM namespace":     func(s *kubevirtv1.VirtualMachineSpec) { s.DataVolumeTemplates[0].Namespace = "other" },
		"either Source or SourceRef":    func(s *kubevirtv1.VirtualMachineSpec) { s.DataVolumeTemplates[0].Spec.Source = nil },
		"Name 'root' not found":         func(s *kubevirtv1.VirtualMachineSpec) { s.Template.Spec.Volumes[0].Name = "other" },
		"name 'default' not found":      func(s *kubevirtv1.VirtualMachineSpec) { s.Template.Spec.Networks = nil },
		"the following characters":      func(s *kubevirtv1.VirtualMachineSpec) { s.Template.Spec.Domain.Devices.Disks[0].Serial = "a b" },
	} {
		vm := f.newVM("vm", "")
		spoil(&vm.Spec)
		f.Expect(f.submit(vm)).To(beRefused(http.StatusUnprocessableEntity, message))
	}
}
