package sim_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"kubevirt.io/client-go/kubevirt"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func add(name string) *kubevirtv1.AddVolumeOptions {
	return &kubevirtv1.AddVolumeOptions{
		Name:         name,
		Disk:         &kubevirtv1.Disk{Serial: name, DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusSCSI}}},
		VolumeSource: &kubevirtv1.HotplugVolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: name}},
	}
}

func remove(name string) *kubevirtv1.RemoveVolumeOptions {
	return &kubevirtv1.RemoveVolumeOptions{Name: name}
}

func haveVolume(name string, phase kubevirtv1.VolumePhase) OmegaMatcher {
	return HaveField("Status.VolumeStatus", ContainElement(And(HaveField("Name", name), HaveField("Phase", phase))))
}

func haveOnlyItsRootVolume() OmegaMatcher {
	return HaveField("Status.VolumeStatus", HaveExactElements(HaveField("Name", "root")))
}

// request adds a volume to the VM named "vm", and waits until its controller has taken the request.
func (f *fixture) request(options *kubevirtv1.AddVolumeOptions) {
	f.t.Helper()
	f.Expect(f.vms.AddVolume(f.ctx, "vm", options)).To(Succeed())
	f.Eventually(f.vm("vm")).Should(HaveField("Status.VolumeRequests", BeEmpty()))
}

func (f *fixture) attach(name string) {
	f.t.Helper()
	f.request(add(name))
	f.Eventually(f.vmi("vm")).Should(haveVolume(name, kubevirtv1.VolumeReady))
}

func (f *fixture) useGates(gates ...string) {
	f.Expect(simulator.SetFeatureGates(f.ctx, gates...)).To(Succeed())
	f.t.Cleanup(func() {
		f.Expect(simulator.ResetFeatureGates(context.WithoutCancel(f.ctx))).To(Succeed())
	})
}

// configure changes the KubeVirt object and its status, until the returned function is called or the test ends.
func (f *fixture) configure(change func(*kubevirtv1.KubeVirt)) (restore func()) {
	ctx, original := context.WithoutCancel(f.ctx), &kubevirtv1.KubeVirt{}
	f.Expect(cluster.Client.Get(ctx, client.ObjectKey{Namespace: virt.Namespace, Name: virt.Name}, original)).To(Succeed())
	changed := original.DeepCopy()
	change(changed)
	turn := func(from, to *kubevirtv1.KubeVirt) {
		f.Expect(cluster.Client.Patch(ctx, to.DeepCopy(), client.MergeFrom(from))).To(Succeed())
	}
	turn(original, changed)
	restore = func() { turn(changed, original) }
	f.t.Cleanup(restore)
	return restore
}

// phasesUntil collects the phases that a volume passes through, up to the last: "" for gone.
func (f *fixture) phasesUntil(events watch.Interface, name string, last kubevirtv1.VolumePhase) (phases []kubevirtv1.VolumePhase) {
	f.t.Helper()
	for len(phases) == 0 || phases[len(phases)-1] != last {
		var event watch.Event
		f.Eventually(events.ResultChan()).Should(Receive(&event))
		if status := virt.FindVolumeStatus(event.Object.(*kubevirtv1.VirtualMachineInstance), name); status != nil {
			phases = append(phases, status.Phase)
		} else if len(phases) > 0 {
			phases = append(phases, "")
		}
	}
	return slices.Compact(phases)
}

func TestAVolumePassesThroughItsPhasesUnderEitherGate(t *testing.T) {
	for _, gate := range []string{virt.HotplugVolumes, virt.DeclarativeHotplugVolumes} {
		t.Run(gate, func(t *testing.T) {
			f := serial(t)
			f.useGates(gate)
			f.provision(f.blank("data", ""))
			vmi := f.boot(f.newVM("vm", ""))
			events, err := f.vmis.Watch(f.ctx, metav1.ListOptions{ResourceVersion: vmi.ResourceVersion})
			f.Expect(err).NotTo(HaveOccurred())
			defer events.Stop()

			f.request(add("data"))
			f.Expect(f.phasesUntil(events, "data", kubevirtv1.VolumeReady)).To(HaveExactElements(
				kubevirtv1.VolumeBound, kubevirtv1.HotplugVolumeAttachedToNode, kubevirtv1.HotplugVolumeMounted, kubevirtv1.VolumeReady))
			f.Expect(f.vm("vm")()).To(HaveField("Spec.Template.Spec.Volumes", ContainElement(Satisfy(virt.Hotpluggable))))
			f.Expect(f.pods()).To(And(HaveLen(2), HaveEach(HaveField("Spec.NodeName", vmi.Status.NodeName))))

			f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("data"))).To(Succeed())
			f.Expect(f.phasesUntil(events, "data", "")).To(HaveExactElements(
				kubevirtv1.VolumeReady, kubevirtv1.HotplugVolumeUnMounted, kubevirtv1.HotplugVolumeDetaching, BeEmpty()))
			f.Expect(f.pods()).To(HaveLen(1))
		})
	}
}

func TestTheGatesDecideWhichEndpointsAnswer(t *testing.T) {
	f := serial(t)
	f.provision(f.blank("data", ""))
	first := f.boot(f.newVM("vm", ""))
	f.useGates()
	f.Expect(f.vms.AddVolume(f.ctx, "vm", add("data"))).To(beRefused(http.StatusBadRequest, "feature gate"))
	f.useGates(virt.DeclarativeHotplugVolumes)
	f.Expect(f.vmis.AddVolume(f.ctx, "vm", add("data"))).To(beRefused(http.StatusBadRequest, "is owned by a VM"))

	f.useGates(virt.DeclarativeHotplugVolumes, virt.HotplugVolumes)
	f.Eventually(func(g Gomega) {
		// The VM controller undoes this until it, too, has seen the gates change.
		_ = f.vmis.AddVolume(f.ctx, "vm", add("data"))
		g.Expect(f.vmi("vm")()).To(haveVolume("data", kubevirtv1.VolumeReady))
	}).Should(Succeed())
	f.Expect(f.vms.Restart(f.ctx, "vm", &kubevirtv1.RestartOptions{})).To(Succeed())
	f.Expect(f.awaitSuccessor(first)).To(haveOnlyItsRootVolume())
}

func TestFromVersion19HotplugIsDeclarativeWithoutAGate(t *testing.T) {
	f := serial(t)
	f.provision(f.blank("data", ""))
	f.boot(f.newVM("vm", ""))
	f.useGates()
	f.configure(func(kubevirt *kubevirtv1.KubeVirt) { kubevirt.Status.ObservedKubeVirtVersion = "v1.9.0" })
	f.attach("data")
	f.Expect(f.vmis.RemoveVolume(f.ctx, "vm", remove("data"))).To(beRefused(http.StatusBadRequest, "is owned by a VM"))
	config, err := virt.ReadConfig(f.ctx, cluster.Client)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(config.Enabled(virt.ExpandDisks)).To(BeTrue())
}

func TestHotplugRefusals(t *testing.T) {
	f := parallel(t)
	f.provision(f.blank("data", ""))
	f.boot(f.newVM("vm", ""))
	f.attach("data")
	spoilt := func(spoil func(*kubevirtv1.AddVolumeOptions)) error {
		options := add("other")
		spoil(options)
		return f.vms.AddVolume(f.ctx, "vm", options)
	}
	f.Expect(f.vms.AddVolume(f.ctx, "absent", add("other"))).To(beRefused(http.StatusNotFound, "not found"))
	f.Expect(spoilt(func(o *kubevirtv1.AddVolumeOptions) { o.Disk = nil })).To(beRefused(http.StatusBadRequest, "requires disk"))
	f.Expect(spoilt(func(o *kubevirtv1.AddVolumeOptions) { o.Name = "data" })).To(beRefused(http.StatusConflict, "with that name already exists"))
	f.Expect(spoilt(func(o *kubevirtv1.AddVolumeOptions) { o.VolumeSource.DataVolume.Name = "data" })).To(beRefused(http.StatusConflict, "volume source [data]"))
	f.Expect(spoilt(func(o *kubevirtv1.AddVolumeOptions) { o.Disk.Disk.Bus = "" })).To(beRefused(http.StatusUnprocessableEntity, "requires bus"))
	f.Expect(spoilt(func(o *kubevirtv1.AddVolumeOptions) { o.Disk.Serial = "a/b" })).To(beRefused(http.StatusUnprocessableEntity, "the following characters"))
	f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("other"))).To(beRefused(http.StatusConflict, "does not exist"))
	f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("root"))).To(beRefused(http.StatusConflict, "not hotpluggable"))

	f.Expect(spoilt(func(o *kubevirtv1.AddVolumeOptions) { o.DryRun = []string{metav1.DryRunAll} })).To(Succeed())
	f.Expect(f.vm("vm")()).To(And(HaveField("Status.VolumeRequests", BeEmpty()), HaveField("Spec.Template.Spec.Volumes", HaveLen(2))))
}

func TestAPendingRequestCanBeNeitherRepeatedNorCancelled(t *testing.T) {
	f := parallel(t)
	vm := f.newVM("vm", "")
	vm.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "nowhere"}
	f.create(vm)
	f.Eventually(f.vm("vm")).Should(showing(kubevirtv1.VirtualMachineStatusUnschedulable))

	f.Expect(f.vms.AddVolume(f.ctx, "vm", add("data"))).To(Succeed())
	f.Expect(f.vms.AddVolume(f.ctx, "vm", add("data"))).To(beRefused(http.StatusConflict, "add volume request for volume [data] already exists"))
	f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("data"))).To(beRefused(http.StatusConflict, "does not exist"))
	f.Expect(f.vmis.AddVolume(f.ctx, "vm", add("data"))).To(beRefused(http.StatusConflict, "VMI is not running"))

	f.Expect(f.vms.Stop(f.ctx, "vm", &kubevirtv1.StopOptions{})).To(Succeed())
	f.Eventually(f.vm("vm")).Should(And(HaveField("Status.VolumeRequests", BeEmpty()), HaveField("Spec.Template.Spec.Volumes", HaveLen(2))))
}

func TestHotplugNeedsPermission(t *testing.T) {
	f := parallel(t)
	f.boot(f.newVM("vm", ""))
	f.create(&rbacv1.Role{ObjectMeta: f.meta("adder"), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{kubevirtv1.SubresourceGroupName}, Resources: []string{"virtualmachines/addvolume"}, Verbs: []string{"update"}},
	}}, &rbacv1.RoleBinding{
		ObjectMeta: f.meta("adder"),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "adder"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "adder"}},
	})
	config, err := cluster.User("adder")
	f.Expect(err).NotTo(HaveOccurred())
	vms := kubevirt.NewForConfigOrDie(config).KubevirtV1().VirtualMachines(f.namespace)
	f.Eventually(func() error { return vms.AddVolume(f.ctx, "vm", add("data")) }).Should(Succeed())
	f.Expect(vms.RemoveVolume(f.ctx, "vm", remove("data"))).To(beRefused(http.StatusForbidden, "virtualmachines/removevolume"))
}

func TestLateBindingVolumesLandBesideTheVMAndSurviveARestart(t *testing.T) {
	f := parallel(t)
	old := f.blank("old", storage.MultiZone)
	old.Annotations = withoutPopulator()
	f.create(f.blank("populated", storage.MultiZone), old)
	first := f.boot(f.newVM("vm", storage.ZoneB))
	for _, name := range []string{"populated", "old"} {
		f.attach(name)
		f.Expect(f.volumeOf(name)).To(bePinnedTo(corev1.LabelTopologyZone, hosts.ZoneB))
	}
	f.Eventually(f.pods).Should(HaveLen(2))

	f.Expect(f.vms.Restart(f.ctx, "vm", &kubevirtv1.RestartOptions{})).To(Succeed())
	f.awaitSuccessor(first)
	f.Eventually(f.vmi("vm")).Should(And(haveVolume("populated", kubevirtv1.VolumeReady), haveVolume("old", kubevirtv1.VolumeReady)))
}

func TestOneBadVolumeHoldsUpTheOthers(t *testing.T) {
	f := parallel(t)
	elsewhere := f.blank("elsewhere", storage.ZoneC)
	elsewhere.Annotations = map[string]string{"cdi.kubevirt.io/storage.bind.immediate.requested": ""}
	f.provision(elsewhere)
	f.provision(f.blank("good", ""))
	f.boot(f.newVM("vm", storage.ZoneA))
	for bad, phase := range map[string]kubevirtv1.VolumePhase{"missing": kubevirtv1.VolumePending, "elsewhere": kubevirtv1.HotplugVolumeAttachedToNode} {
		f.request(add(bad))
		f.Eventually(f.vmi("vm")).Should(haveVolume(bad, phase))
		f.request(add("good"))
		f.Consistently(f.vmi("vm")).ShouldNot(haveVolume("good", kubevirtv1.VolumeReady))

		f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove(bad))).To(Succeed())
		f.Eventually(f.vmi("vm")).Should(haveVolume("good", kubevirtv1.VolumeReady))
		f.Eventually(f.vm("vm")).Should(HaveField("Status.VolumeRequests", BeEmpty()))
		f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("good"))).To(Succeed())
		f.Eventually(f.vmi("vm")).Should(haveOnlyItsRootVolume())
		f.Eventually(f.vm("vm")).Should(HaveField("Status.VolumeRequests", BeEmpty()))
	}
}

func TestQEMURefusesALongSCSISerial(t *testing.T) {
	f := parallel(t)
	f.provision(f.blank("data", ""))
	f.boot(f.newVM("vm", ""))
	options := add("data")
	options.Disk.Serial = strings.Repeat("x", 37)
	f.request(options)
	f.Eventually(f.vmi("vm")).Should(And(haveVolume("data", kubevirtv1.HotplugVolumeMounted),
		HaveField("Status.Conditions", ContainElement(HaveField("Message", ContainSubstring("longer than 36"))))))
}

func TestASingleWriterVolumeIsOnOneHostAtATime(t *testing.T) {
	f := parallel(t)
	f.provision(f.blank("data", storage.SingleWriter))
	f.boot(f.newVM("vm", storage.ZoneA))
	f.boot(f.newVM("rival", storage.ZoneB))
	f.attach("data")
	f.Expect(f.vms.AddVolume(f.ctx, "rival", add("data"))).To(Succeed())
	f.Eventually(f.vmi("rival")).Should(haveVolume("data", kubevirtv1.HotplugVolumeAttachedToNode))
	f.Consistently(f.vmi("rival")).Should(haveVolume("data", kubevirtv1.HotplugVolumeAttachedToNode))

	f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("data"))).To(Succeed())
	f.Eventually(f.vmi("rival")).Should(haveVolume("data", kubevirtv1.VolumeReady))
}
