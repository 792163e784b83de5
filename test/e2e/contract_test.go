package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	typed "kubevirt.io/client-go/kubevirt/typed/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// sandbox is the namespace of a contract spec. Such a spec states what Berth relies on in KubeVirt and CDI, drives them
// without Berth, and passes on the simulator and on the real ones.
type sandbox struct {
	namespace string
	vms       typed.VirtualMachineInterface
}

// newSandbox makes a namespace, and deletes it when the spec or the ordered container ends.
func newSandbox(ctx context.Context) *sandbox {
	GinkgoHelper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "contract-"}}
	create(ctx, management, namespace)
	return &sandbox{namespace: namespace.Name, vms: theLab.Management.KubeVirt.KubevirtV1().VirtualMachines(namespace.Name)}
}

func (s *sandbox) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: s.namespace, Name: name}
}

// useGates replaces KubeVirt's feature gates until the spec or the ordered container ends.
func useGates(ctx context.Context, gates ...string) {
	GinkgoHelper()
	DeferCleanup(theLab.Management.Platform.ResetFeatureGates)
	Expect(theLab.Management.Platform.SetFeatureGates(ctx, gates...)).To(Succeed())
}

// smallVM returns a VM that can migrate between the two hosts that both labs have.
func (s *sandbox) smallVM(name string) *kubevirtv1.VirtualMachine {
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: named(s.namespace, name), Spec: kubevirtv1.VirtualMachineSpec{
		RunStrategy: new(kubevirtv1.RunStrategyAlways),
		Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{Spec: kubevirtv1.VirtualMachineInstanceSpec{
			TerminationGracePeriodSeconds: new(int64(0)),
			NodeSelector:                  map[string]string{zoneKey: hosts.ZoneA},
			Domain: kubevirtv1.DomainSpec{
				Memory:  &kubevirtv1.Memory{Guest: new(resource.MustParse("128Mi"))},
				Devices: kubevirtv1.Devices{Disks: []kubevirtv1.Disk{{Name: "root", DiskDevice: onBus(kubevirtv1.DiskBusVirtio)}}},
			},
			Volumes: []kubevirtv1.Volume{{Name: "root", VolumeSource: kubevirtv1.VolumeSource{
				ContainerDisk: &kubevirtv1.ContainerDiskSource{Image: lab.SmallGuestImage, ImagePullPolicy: corev1.PullIfNotPresent},
			}}},
		}},
	}}
	masquerade(&vm.Spec)
	return vm
}

func onBus(bus kubevirtv1.DiskBus) kubevirtv1.DiskDevice {
	return kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: bus}}
}

// submit creates a VM. It is gone before the next spec starts, since the real lab has room for few.
func (s *sandbox) submit(ctx context.Context, vm *kubevirtv1.VirtualMachine) {
	GinkgoHelper()
	DeferCleanup(func(ctx context.Context) { Eventually(ctx, lookUp(management, vm)).Should(beNotFound()) })
	create(ctx, management, vm)
}

// boot creates a VM, and returns its VMI once that runs.
func (s *sandbox) boot(ctx context.Context, vm *kubevirtv1.VirtualMachine) *kubevirtv1.VirtualMachineInstance {
	GinkgoHelper()
	s.submit(ctx, vm)
	return s.awaitRunning(ctx, vm.Name)
}

func (s *sandbox) awaitRunning(ctx context.Context, name string) *kubevirtv1.VirtualMachineInstance {
	GinkgoHelper()
	Eventually(ctx, s.vmi(name)).Should(HaveField("Status.Phase", kubevirtv1.Running))
	Eventually(ctx, s.vm(name)).Should(HaveField("Status.Ready", true))
	return must(s.vmi(name)(ctx))
}

// fetch is for Eventually: it returns a function that reads an object of the sandbox into a new value.
func fetch[T any, P interface {
	*T
	client.Object
}](s *sandbox, name string) func(context.Context) (P, error) {
	return func(ctx context.Context) (P, error) {
		obj := P(new(T))
		return obj, management.Get(ctx, s.key(name), obj)
	}
}

func (s *sandbox) vm(name string) func(context.Context) (*kubevirtv1.VirtualMachine, error) {
	return fetch[kubevirtv1.VirtualMachine](s, name)
}

func (s *sandbox) vmi(name string) func(context.Context) (*kubevirtv1.VirtualMachineInstance, error) {
	return fetch[kubevirtv1.VirtualMachineInstance](s, name)
}

func (s *sandbox) dataVolume(name string) func(context.Context) (*cdiv1.DataVolume, error) {
	return fetch[cdiv1.DataVolume](s, name)
}

func (s *sandbox) claim(name string) func(context.Context) (*corev1.PersistentVolumeClaim, error) {
	return fetch[corev1.PersistentVolumeClaim](s, name)
}

// blank returns a blank DataVolume, whose modes come from the class's profile.
func (s *sandbox) blank(name, class, size string) *cdiv1.DataVolume {
	return &cdiv1.DataVolume{ObjectMeta: named(s.namespace, name), Spec: cdiv1.DataVolumeSpec{
		Source: &cdiv1.DataVolumeSource{Blank: &cdiv1.DataVolumeBlankImage{}},
		Storage: &cdiv1.StorageSpec{StorageClassName: &class, Resources: corev1.VolumeResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)},
		}},
	}}
}

// provision creates DataVolumes of classes that bind at once, and waits until they are filled.
func (s *sandbox) provision(ctx context.Context, volumes ...*cdiv1.DataVolume) {
	GinkgoHelper()
	for _, dv := range volumes {
		create(ctx, management, dv)
	}
	for _, dv := range volumes {
		Eventually(ctx, s.dataVolume(dv.Name)).Should(HaveField("Status.Phase", cdiv1.Succeeded))
	}
}

// addition is the request to hot-plug a DataVolume, whose name is also the disk's and its serial.
func addition(volume string, bus kubevirtv1.DiskBus) *kubevirtv1.AddVolumeOptions {
	return &kubevirtv1.AddVolumeOptions{
		Name:         volume,
		Disk:         &kubevirtv1.Disk{Serial: volume, DiskDevice: onBus(bus)},
		VolumeSource: &kubevirtv1.HotplugVolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: volume}},
	}
}

// addVolume repeats a request until KubeVirt takes it: one can lose a race with the VM's controller.
func (s *sandbox) addVolume(ctx context.Context, options *kubevirtv1.AddVolumeOptions) {
	GinkgoHelper()
	Eventually(ctx, func() error { return s.vms.AddVolume(ctx, "vm", options) }).Should(Succeed())
}

// removeVolume is the reverse of addVolume.
func (s *sandbox) removeVolume(ctx context.Context, vm, volume string) {
	GinkgoHelper()
	Eventually(ctx, func() error { return s.vms.RemoveVolume(ctx, vm, &kubevirtv1.RemoveVolumeOptions{Name: volume}) }).Should(Succeed())
}

// plug hot-plugs a DataVolume on the SCSI bus of the VM named vm, and waits until that has it.
func (s *sandbox) plug(ctx context.Context, volume string) {
	GinkgoHelper()
	s.addVolume(ctx, addition(volume, kubevirtv1.DiskBusSCSI))
	Eventually(ctx, s.vmi("vm")).Should(haveReadyVolume(volume))
	Eventually(ctx, s.vm("vm")).Should(HaveField("Status.VolumeRequests", BeEmpty()))
}

// unplug undoes plug, and waits until the VMI no longer reports the volume.
func (s *sandbox) unplug(ctx context.Context, volume string) {
	GinkgoHelper()
	s.removeVolume(ctx, "vm", volume)
	Eventually(ctx, s.vmi("vm")).ShouldNot(HaveField("Status.VolumeStatus", ContainElement(HaveField("Name", volume))))
	Eventually(ctx, s.vm("vm")).Should(HaveField("Status.VolumeRequests", BeEmpty()))
}

// beRefused matches an API error with that status code, whose message has the words.
func beRefused(code int, words string) types.GomegaMatcher {
	return And(HaveField("ErrStatus.Code", BeEquivalentTo(code)), MatchError(ContainSubstring(words)))
}

// report matches a VM, a VMI, a migration or a DataVolume with that condition, whose message has all the words.
func report[T ~string](kind T, status corev1.ConditionStatus, words ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Type", BeEquivalentTo(kind)), HaveField("Status", status)}
	for _, word := range words {
		matchers = append(matchers, HaveField("Message", ContainSubstring(word)))
	}
	return HaveField("Status.Conditions", ContainElement(And(matchers...)))
}
