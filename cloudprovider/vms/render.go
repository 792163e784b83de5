package vms

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/netconfig"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Blueprint is everything that a machine's VM is made from.
type Blueprint struct {
	Owner Owner
	Role  string
	// Deployment is the value of the Machine's deployment name label, if any.
	Deployment string
	Spec       *infrav1.KubevirtMachineSpec
	Decision   topology.Decision
	Userdata   []byte
	// Addresses holds the static addresses by interface name.
	Addresses map[string][]netconfig.Address

	hardware netconfig.Hardware
}

func decode(machine *infrav1.KubevirtMachineSpec) (*kubevirtv1.VirtualMachineSpec, error) {
	spec, err := machine.VirtualMachineTemplate.Decode()
	if err != nil {
		return nil, problem.Stalled(infrav1.ReasonVMCreateFailed, "%v", err)
	}
	return spec, nil
}

// render returns the VM, as far as Berth's KubeVirt API can express it, and its Secret. It only changes list items in
// place or appends to them, which is what lets withUnknownFields match items by position.
func (b Blueprint) render(namespace string) (*kubevirtv1.VirtualMachine, *corev1.Secret, error) {
	template := &b.Spec.VirtualMachineTemplate
	if causes := validation.IsValidLabelValue(b.Owner.Name); len(causes) > 0 {
		return nil, nil, problem.Stalled(infrav1.ReasonVMCreateFailed,
			"the name %s cannot label a VM, so choose another: %s", b.Owner.Name, strings.Join(causes, "; "))
	}
	spec, err := decode(b.Spec)
	if err != nil {
		return nil, nil, err
	}
	if err := b.checkHostname(spec.Template.Spec.Hostname); err != nil {
		return nil, nil, err
	}
	own := labels.Merge(b.Owner.labels(), labels.Set{
		kubevirtv1.VirtualMachineLabel: b.Owner.Name,
		"name":                         b.Owner.Name,
		infrav1.RoleLabel:              b.Role,
	})
	if b.Deployment != "" {
		own[clusterv1.MachineDeploymentNameLabel] = b.Deployment
	}
	vm := &kubevirtv1.VirtualMachine{
		TypeMeta: metav1.TypeMeta{APIVersion: kubevirtv1.GroupVersion.String(), Kind: kubevirtv1.VirtualMachineGroupVersionKind.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Name:        b.Owner.Name,
			Namespace:   namespace,
			Labels:      labels.Merge(template.ObjectMeta.Labels, own),
			Annotations: maps.Clone(template.ObjectMeta.Annotations),
		},
		Spec: *spec,
	}
	// Records are Berth's to write. A template's would hold volumes, and send a load balancer's traffic to any address.
	delete(vm.Annotations, infrav1.GuestsAnnotation)
	delete(vm.Annotations, infrav1.AddressesAnnotation)
	vm.Spec.Template.ObjectMeta.Labels = labels.Merge(vm.Spec.Template.ObjectMeta.Labels, own)
	if vm.Spec.RunStrategy == nil && vm.Spec.Running == nil { // Old templates still say running.
		vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyAlways)
	}
	b.nameDataVolumes(&vm.Spec)
	b.spreadOverHosts(&vm.Spec.Template.Spec)
	b.Decision.Apply(vm)
	secret, err := b.attachCloudInit(vm)
	return vm, secret, err
}

// checkHostname refuses a guest whose Node would not get the machine's name, by which alone it is found. Userdata that
// has the name may well give it to the Node.
func (b Blueprint) checkHostname(hostname string) error {
	name := b.Owner.Name
	short, _, _ := strings.Cut(name, ".")
	switch {
	case cmp.Or(hostname, short) == name, slices.Contains(dnsName.FindAllString(string(b.Userdata), -1), name):
		return nil
	case short != name:
		return problem.Stalled(infrav1.ReasonVMCreateFailed,
			"a guest's hostname cannot have a dot, so its Node would not be named %s; give the machine, or its deployment or control plane, a name without one", name)
	}
	return problem.Stalled(infrav1.ReasonVMCreateFailed,
		"the VM template sets the hostname %s, so the Node would not be named %s; remove spec.template.spec.hostname", hostname, name)
}

var dnsName = regexp.MustCompile(`[a-z0-9.-]+`)

// spreadOverHosts makes siblings prefer different hosts, so that losing one host costs as few of them as it can.
func (b Blueprint) spreadOverHosts(spec *kubevirtv1.VirtualMachineInstanceSpec) {
	siblings := map[string]string{infrav1.ClusterID: b.Owner.ClusterID, infrav1.RoleLabel: b.Role}
	if b.Deployment != "" {
		siblings[clusterv1.MachineDeploymentNameLabel] = b.Deployment
	} else if b.Role != infrav1.RoleControlPlane {
		return
	}
	affinity := cmp.Or(spec.Affinity, &corev1.Affinity{})
	ownRules := affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil || len(spec.TopologySpreadConstraints) > 0
	if ownRules || b.Spec.Placement.HostSpread == infrav1.HostSpreadNone {
		return
	}
	affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
		Weight:          100,
		PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: siblings}},
	}}}
	spec.Affinity = affinity
}

// nameDataVolumes gives each DataVolume a name of this machine's, as KubeVirt would share one between machines.
func (b Blueprint) nameDataVolumes(spec *kubevirtv1.VirtualMachineSpec) {
	renamed := map[string]string{}
	for i := range spec.DataVolumeTemplates {
		template := &spec.DataVolumeTemplates[i]
		renamed[template.Name] = b.Owner.dataVolumeName(template.Name)
		template.Name = renamed[template.Name]
		template.Labels = labels.Merge(template.Labels, b.Owner.labels())
	}
	rename := func(name *string) {
		if to, ok := renamed[*name]; ok {
			*name = to
		}
	}
	for _, volume := range spec.Template.Spec.Volumes {
		switch {
		case volume.DataVolume != nil:
			rename(&volume.DataVolume.Name)
		case volume.PersistentVolumeClaim != nil:
			rename(&volume.PersistentVolumeClaim.ClaimName)
		}
	}
}
