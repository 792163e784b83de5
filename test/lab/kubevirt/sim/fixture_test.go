package sim_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	kubevirtv1 "kubevirt.io/api/core/v1"
	typed "kubevirt.io/client-go/kubevirt/typed/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// fixture is one test's namespace.
type fixture struct {
	*WithT
	t         *testing.T
	ctx       context.Context
	namespace string
	vms       typed.VirtualMachineInterface
	vmis      typed.VirtualMachineInstanceInterface
}

func parallel(t *testing.T) *fixture {
	t.Parallel()
	return serial(t)
}

func serial(t *testing.T) *fixture {
	f := &fixture{WithT: NewWithT(t), t: t, ctx: t.Context()}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	f.create(namespace)
	f.namespace = namespace.Name
	f.vms, f.vmis = clientset.KubevirtV1().VirtualMachines(f.namespace), clientset.KubevirtV1().VirtualMachineInstances(f.namespace)
	return f
}

func (f *fixture) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: f.namespace, Name: name}
}

func (f *fixture) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

func (f *fixture) create(objects ...client.Object) {
	f.t.Helper()
	for _, obj := range objects {
		f.Expect(cluster.Client.Create(f.ctx, obj)).To(Succeed())
	}
}

func (f *fixture) delete(objects ...client.Object) {
	f.t.Helper()
	for _, obj := range objects {
		f.Expect(cluster.Client.Delete(f.ctx, obj)).To(Succeed())
	}
}

// edit reads the object afresh, changes it and stores it.
func (f *fixture) edit(obj client.Object, change func()) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := cluster.Client.Get(f.ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
			return err
		}
		before := obj.DeepCopyObject().(client.Object)
		change()
		return cluster.Client.Patch(f.ctx, obj, client.MergeFrom(before))
	})
}

// read returns a function that gets an object, for Eventually.
func read[T any, P interface {
	*T
	client.Object
}](f *fixture, name string) func() (P, error) {
	return func() (P, error) {
		obj := P(new(T))
		return obj, cluster.Client.Get(f.ctx, f.key(name), obj)
	}
}

func get[T any, P interface {
	*T
	client.Object
}](f *fixture, name string) P {
	f.t.Helper()
	obj, err := read[T, P](f, name)()
	f.Expect(err).NotTo(HaveOccurred())
	return obj
}

func (f *fixture) awaitGone(obj client.Object) {
	f.t.Helper()
	f.Eventually(func() error {
		return cluster.Client.Get(f.ctx, client.ObjectKeyFromObject(obj), obj)
	}).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

func (f *fixture) vm(name string) func() (*kubevirtv1.VirtualMachine, error) {
	return func() (*kubevirtv1.VirtualMachine, error) { return f.vms.Get(f.ctx, name, metav1.GetOptions{}) }
}

func (f *fixture) vmi(name string) func() (*kubevirtv1.VirtualMachineInstance, error) {
	return func() (*kubevirtv1.VirtualMachineInstance, error) {
		return f.vmis.Get(f.ctx, name, metav1.GetOptions{})
	}
}

func (f *fixture) pods() ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := cluster.Client.List(f.ctx, &pods, client.InNamespace(f.namespace))
	return pods.Items, err
}

func (f *fixture) zoneOf(host string) string {
	return get[corev1.Node](f, host).Labels[corev1.LabelTopologyZone]
}

func size(quantity string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(quantity)}
}

// blank returns a blank DataVolume of 1 GiB. An empty class leaves it unnamed.
func (f *fixture) blank(name, class string) *cdiv1.DataVolume {
	dv := &cdiv1.DataVolume{ObjectMeta: f.meta(name), Spec: cdiv1.DataVolumeSpec{
		Source:  &cdiv1.DataVolumeSource{Blank: &cdiv1.DataVolumeBlankImage{}},
		Storage: &cdiv1.StorageSpec{Resources: corev1.VolumeResourceRequirements{Requests: size("1Gi")}},
	}}
	if class != "" {
		dv.Spec.Storage.StorageClassName = &class
	}
	return dv
}

// newVM returns a migratable VM that boots from a disk of the class, named after it with "-root".
func (f *fixture) newVM(name, class string) *kubevirtv1.VirtualMachine {
	root := f.blank(name+"-root", class)
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: f.meta(name), Spec: kubevirtv1.VirtualMachineSpec{
		RunStrategy:         new(kubevirtv1.RunStrategyAlways),
		DataVolumeTemplates: []kubevirtv1.DataVolumeTemplateSpec{{ObjectMeta: metav1.ObjectMeta{Name: root.Name}, Spec: root.Spec}},
		Template:            &kubevirtv1.VirtualMachineInstanceTemplateSpec{},
	}}
	spec := &vm.Spec.Template.Spec
	spec.Domain.Memory = &kubevirtv1.Memory{Guest: new(resource.MustParse("4Gi"))}
	spec.Networks = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}
	spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface()}
	virt.Plug(spec, kubevirtv1.Volume{Name: "root", VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: root.Name}}},
		&kubevirtv1.Disk{DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}}})
	return vm
}

func (f *fixture) submit(vm *kubevirtv1.VirtualMachine) error {
	_, err := f.vms.Create(f.ctx, vm, metav1.CreateOptions{})
	return err
}

// boot creates the VM, and returns its VMI once it is ready.
func (f *fixture) boot(vm *kubevirtv1.VirtualMachine) *kubevirtv1.VirtualMachineInstance {
	f.t.Helper()
	f.Expect(f.submit(vm)).To(Succeed())
	return f.awaitReady(vm.Name)
}

func (f *fixture) awaitReady(name string) *kubevirtv1.VirtualMachineInstance {
	f.t.Helper()
	f.Eventually(f.vm(name)).Should(And(HaveField("Status.Ready", true), showing(kubevirtv1.VirtualMachineStatusRunning)))
	return get[kubevirtv1.VirtualMachineInstance](f, name)
}

// awaitSuccessor returns the running VMI that has replaced the given one.
func (f *fixture) awaitSuccessor(old *kubevirtv1.VirtualMachineInstance) *kubevirtv1.VirtualMachineInstance {
	f.t.Helper()
	f.Eventually(f.vmi(old.Name)).Should(And(HaveField("UID", Not(Equal(old.UID))), inPhase(kubevirtv1.Running)))
	return f.awaitReady(old.Name)
}

func showing(status kubevirtv1.VirtualMachinePrintableStatus) OmegaMatcher {
	return HaveField("Status.PrintableStatus", status)
}

func inPhase[P ~string](phase P) OmegaMatcher { return HaveField("Status.Phase", phase) }

func haveCondition[T ~string](kind T, status corev1.ConditionStatus, reason, message string) OmegaMatcher {
	return HaveField("Status.Conditions", ContainElement(And(
		HaveField("Type", BeEquivalentTo(kind)),
		HaveField("Status", status),
		HaveField("Reason", reason),
		HaveField("Message", ContainSubstring(message)),
	)))
}

func beRefused(code int, message string) OmegaMatcher {
	return And(HaveField("ErrStatus.Code", BeEquivalentTo(code)), MatchError(ContainSubstring(message)))
}
