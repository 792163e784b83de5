package lab

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// kubernetesVersion is that of the lab's programs, which a real worker runs.
const kubernetesVersion = "v1.34.3"

// Worker describes a worker machine. The zero value boots from a container disk and has no other disk.
type Worker struct {
	// Classes gives it a DataVolume, named disk-N, of each StorageClass. An empty name stands for the default class.
	Classes       []string
	FailureDomain string
	// KubeletArgs and PreKubeadmCommands reach only a real guest.
	KubeletArgs        []bootstrapv1.Arg
	PreKubeadmCommands []string
	// VM and Machine may change the specs.
	VM      func(*kubevirtv1.VirtualMachineSpec)
	Machine func(*infrav1.KubevirtMachineSpec)
}

// AddMachine creates one Machine, and does not wait. Its KubevirtMachine, VM and Node get the same name.
func (c *Cluster) AddMachine(ctx context.Context, name string, worker Worker) error {
	spec, err := worker.Spec()
	if err != nil {
		return err
	}
	if err := Create(ctx, c.lab.Kubeadm, &bootstrapv1.KubeadmConfig{ObjectMeta: c.meta(name), Spec: worker.kubeadmSpec()}); err != nil {
		return err
	}
	return Create(ctx, c.lab.Management.Client,
		&infrav1.KubevirtMachine{ObjectMeta: c.meta(name), Spec: spec},
		&clusterv1.Machine{ObjectMeta: c.meta(name), Spec: c.machineSpec(name, "", worker)},
	)
}

// AddTemplate creates a KubevirtMachineTemplate, to roll a deployment or the control plane over to.
func (c *Cluster) AddTemplate(ctx context.Context, name string, worker Worker) (err error) {
	template := &infrav1.KubevirtMachineTemplate{ObjectMeta: c.meta(name)}
	if template.Spec.Template.Spec, err = worker.Spec(); err != nil {
		return err
	}
	return Create(ctx, c.lab.Management.Client, template)
}

// AddDeployment creates a MachineDeployment and its templates under one name, and does not wait.
func (c *Cluster) AddDeployment(ctx context.Context, name string, replicas int32, worker Worker) error {
	if err := c.AddTemplate(ctx, name, worker); err != nil {
		return err
	}
	bootstrap := &bootstrapv1.KubeadmConfigTemplate{ObjectMeta: c.meta(name)}
	bootstrap.Spec.Template.Spec = worker.kubeadmSpec()
	if err := Create(ctx, c.lab.Kubeadm, bootstrap); err != nil {
		return err
	}
	return Create(ctx, c.lab.Management.Client, &clusterv1.MachineDeployment{
		ObjectMeta: c.meta(name),
		Spec: clusterv1.MachineDeploymentSpec{
			ClusterName: c.Name,
			Replicas:    &replicas,
			Selector:    metav1.LabelSelector{MatchLabels: InDeployment(name)},
			Template: clusterv1.MachineTemplateSpec{
				ObjectMeta: clusterv1.ObjectMeta{Labels: InDeployment(name)},
				Spec:       c.machineSpec(name, "Template", worker),
			},
		},
	})
}

func (w Worker) kubeadmSpec() bootstrapv1.KubeadmConfigSpec {
	spec := bootstrapv1.KubeadmConfigSpec{Format: bootstrapv1.CloudConfig, PreKubeadmCommands: w.PreKubeadmCommands}
	spec.JoinConfiguration.NodeRegistration.KubeletExtraArgs = w.KubeletArgs
	return spec
}

// machineSpec refers to a KubeadmConfig and a KubevirtMachine, or with the suffix to their templates.
func (c *Cluster) machineSpec(name, suffix string, worker Worker) clusterv1.MachineSpec {
	return clusterv1.MachineSpec{
		ClusterName:       c.Name,
		Version:           kubernetesVersion,
		FailureDomain:     worker.FailureDomain,
		InfrastructureRef: infraRef("KubevirtMachine"+suffix, name),
		Bootstrap: clusterv1.Bootstrap{ConfigRef: clusterv1.ContractVersionedObjectReference{
			APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KubeadmConfig" + suffix, Name: name,
		}},
	}
}

// Spec returns the spec of the worker's KubevirtMachine.
func (w Worker) Spec() (spec infrav1.KubevirtMachineSpec, err error) {
	spec.VirtualMachineTemplate.Spec.Raw, err = json.Marshal(w.VirtualMachine())
	if w.Machine != nil {
		w.Machine(&spec)
	}
	return spec, err
}

// VirtualMachine returns the spec of the worker's VM, as its template has it.
func (w Worker) VirtualMachine() kubevirtv1.VirtualMachineSpec {
	vm := kubevirtv1.VirtualMachineSpec{
		RunStrategy: new(kubevirtv1.RunStrategyAlways),
		Template:    &kubevirtv1.VirtualMachineInstanceTemplateSpec{},
	}
	vmi := &vm.Template.Spec
	vmi.EvictionStrategy = new(kubevirtv1.EvictionStrategyExternal)
	vmi.Domain.CPU = &kubevirtv1.CPU{Cores: 2}
	vmi.Domain.Memory = &kubevirtv1.Memory{Guest: new(resource.MustParse("4Gi"))}
	attach := func(name string, source kubevirtv1.VolumeSource) {
		vmi.Volumes = append(vmi.Volumes, kubevirtv1.Volume{Name: name, VolumeSource: source})
		vmi.Domain.Devices.Disks = append(vmi.Domain.Devices.Disks, kubevirtv1.Disk{
			Name: name, DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}},
		})
	}
	if len(w.Classes) == 0 {
		attach("root", kubevirtv1.VolumeSource{ContainerDisk: &kubevirtv1.ContainerDiskSource{Image: "node.invalid/image"}})
	}
	for i, class := range w.Classes {
		name := fmt.Sprint("disk-", i)
		vm.DataVolumeTemplates = append(vm.DataVolumeTemplates, blankDisk(name, class))
		attach(name, kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: name}})
	}
	if w.VM != nil {
		w.VM(&vm)
	}
	return vm
}

func blankDisk(name, class string) kubevirtv1.DataVolumeTemplateSpec {
	storage := &cdiv1.StorageSpec{}
	storage.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
	if class != "" {
		storage.StorageClassName = &class
	}
	return kubevirtv1.DataVolumeTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       cdiv1.DataVolumeSpec{Source: &cdiv1.DataVolumeSource{Blank: &cdiv1.DataVolumeBlankImage{}}, Storage: storage},
	}
}

// OnVLAN moves a VM from the pod network to a secondary one, on which it can migrate.
func OnVLAN(vm *kubevirtv1.VirtualMachineSpec) {
	vmi := &vm.Template.Spec
	vmi.Networks = []kubevirtv1.Network{{Name: "default", NetworkSource: kubevirtv1.NetworkSource{Multus: &kubevirtv1.MultusNetwork{NetworkName: "vlan"}}}}
	vmi.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultBridgeNetworkInterface()}
}
