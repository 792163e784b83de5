package csi_test

import (
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	typed "kubevirt.io/client-go/kubevirt/typed/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func (f *tenant) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: f.namespace, Name: name}
}

func (f *tenant) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

func (f *tenant) vms() typed.VirtualMachineInterface {
	return clientset.KubevirtV1().VirtualMachines(f.namespace)
}

// get reads into an empty object.
func get[T client.Object](f *tenant, name string, obj T) T {
	f.t.Helper()
	f.Expect(cluster.Client.Get(f.ctx, f.key(name), obj)).To(Succeed())
	return obj
}

func (f *tenant) exists(name string, obj client.Object) (bool, error) {
	err := cluster.Client.Get(f.ctx, f.key(name), obj)
	return err == nil, client.IgnoreNotFound(err)
}

func (f *tenant) edit(name string, obj client.Object, change func()) {
	f.t.Helper()
	before := get(f, name, obj).DeepCopyObject().(client.Object)
	change()
	f.Expect(cluster.Client.Patch(f.ctx, obj, client.MergeFrom(before))).To(Succeed())
}

func (f *tenant) vmi(name string) (*kubevirtv1.VirtualMachineInstance, error) {
	vmi := &kubevirtv1.VirtualMachineInstance{}
	return vmi, cluster.Client.Get(f.ctx, f.key(name), vmi)
}

func (f *tenant) infraClaim(volume *csi.Volume) *corev1.PersistentVolumeClaim {
	return get(f, volume.GetVolumeId(), &corev1.PersistentVolumeClaim{})
}

func (f *tenant) dataVolumes() ([]cdiv1.DataVolume, error) {
	var list cdiv1.DataVolumeList
	err := cluster.Client.List(f.ctx, &list, client.InNamespace(f.namespace))
	return list.Items, err
}

func (f *tenant) blank(name string, labels map[string]string) *cdiv1.DataVolume {
	dv := &cdiv1.DataVolume{ObjectMeta: f.meta(name), Spec: cdiv1.DataVolumeSpec{
		Source: &cdiv1.DataVolumeSource{Blank: &cdiv1.DataVolumeBlankImage{}},
		Storage: &cdiv1.StorageSpec{
			StorageClassName: new(storage.Replicated),
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}}
	dv.Labels = labels
	return dv
}

// byCAPK makes a VM one that CAPK manages.
func byCAPK(vm *kubevirtv1.VirtualMachine) { delete(vm.Labels, infrav1.ClusterID) }

func inZone(zone string) func(*kubevirtv1.VirtualMachine) {
	return func(vm *kubevirtv1.VirtualMachine) {
		vm.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone}
	}
}

// boot starts a migratable worker. Its boot disk, NAME-root, has the worker's labels.
func (f *tenant) boot(name string, changes ...func(*kubevirtv1.VirtualMachine)) {
	f.t.Helper()
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: f.meta(name)}
	vm.Labels = map[string]string{
		infrav1.ClusterID: f.options.ClusterID, clusterv1.ClusterNameLabel: f.options.ClusterName, infrav1.MachineNamespaceLabel: f.options.ClusterNamespace,
	}
	root := f.blank(name+"-root", vm.Labels)
	vm.Spec = kubevirtv1.VirtualMachineSpec{
		RunStrategy:         new(kubevirtv1.RunStrategyAlways),
		DataVolumeTemplates: []kubevirtv1.DataVolumeTemplateSpec{{ObjectMeta: metav1.ObjectMeta{Name: root.Name, Labels: root.Labels}, Spec: root.Spec}},
		Template:            &kubevirtv1.VirtualMachineInstanceTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: vm.Labels}},
	}
	spec := &vm.Spec.Template.Spec
	spec.Domain.Memory = &kubevirtv1.Memory{Guest: new(resource.MustParse("4Gi"))}
	spec.Networks = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}
	spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface()}
	virt.Plug(spec, kubevirtv1.Volume{Name: "root", VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: root.Name}}},
		&kubevirtv1.Disk{Serial: "boot", DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}}})
	for _, change := range changes {
		change(vm)
	}
	f.Expect(f.vms().Create(f.ctx, vm, metav1.CreateOptions{})).Error().NotTo(HaveOccurred())
	f.Eventually(f.vmi).WithArguments(name).Should(HaveField("Status.Phase", kubevirtv1.Running))
}

func (f *tenant) halt(name string) {
	f.t.Helper()
	vm := &kubevirtv1.VirtualMachine{}
	f.edit(name, vm, func() { vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyHalted) })
	f.Eventually(f.exists).WithArguments(name, &kubevirtv1.VirtualMachineInstance{}).Should(BeFalse())
}

// mentions returns every place in which a VM or its VMI lists a volume.
func (f *tenant) mentions(name string, volume *csi.Volume) []string {
	f.t.Helper()
	vm, vmi := &kubevirtv1.VirtualMachine{}, &kubevirtv1.VirtualMachineInstance{}
	var places []string
	note := func(listed, place string) {
		if listed == volume.GetVolumeId() {
			places = append(places, place)
		}
	}
	f.Expect(f.exists(name, vm)).Error().NotTo(HaveOccurred())
	f.Expect(f.exists(name, vmi)).Error().NotTo(HaveOccurred())
	if vm.Spec.Template != nil {
		for _, v := range vm.Spec.Template.Spec.Volumes {
			note(v.Name, "template")
		}
	}
	for _, request := range vm.Status.VolumeRequests {
		if request.AddVolumeOptions != nil {
			note(request.AddVolumeOptions.Name, "request")
		}
	}
	for _, v := range vmi.Spec.Volumes {
		note(v.Name, "instance")
	}
	for _, v := range vmi.Status.VolumeStatus {
		note(v.Name, string(v.Phase))
	}
	return places
}

// beAttached accepts a pending request, as KubeVirt changes the VMI before it saves the template.
func beAttached() OmegaMatcher {
	return And(ContainElements("instance", "Ready"), ContainElement(BeElementOf("template", "request")))
}

func (f *tenant) disks(vm string) []kubevirtv1.Disk {
	return get(f, vm, &kubevirtv1.VirtualMachineInstance{}).Spec.Domain.Devices.Disks
}

func (f *tenant) file(volume *csi.Volume) *os.File {
	f.t.Helper()
	path, err := simulator.VolumeFile(f.ctx, f.key(volume.GetVolumeId()))
	f.Expect(err).NotTo(HaveOccurred())
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	f.Expect(err).NotTo(HaveOccurred())
	f.t.Cleanup(func() { file.Close() })
	return file
}

// write and read use the first bytes of a volume, and words of one length.
func (f *tenant) write(volume *csi.Volume, word string) {
	f.Expect(f.file(volume).WriteAt([]byte(word), 0)).To(Equal(len("first")))
}

func (f *tenant) read(volume *csi.Volume) string {
	word := make([]byte, len("first"))
	f.Expect(f.file(volume).ReadAt(word, 0)).To(Equal(len(word)))
	return string(word)
}
