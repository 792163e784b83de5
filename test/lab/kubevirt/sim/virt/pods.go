package virt

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	launcherApp   = "virt-launcher"
	attachmentApp = "hotplug-disk"
	image         = "registry.invalid/kubevirt/virt-launcher"

	// cpuAllocationRatio is how many virtual CPUs KubeVirt puts on one of the host's.
	cpuAllocationRatio = 10
)

// Digest returns a short name for its parts. Pods are named with it, so that a stale cache cannot create one twice.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:4])
}

// LauncherName names the VMI's first launcher for an empty purpose, and any other by its purpose.
func LauncherName(vmi *kubevirtv1.VirtualMachineInstance, purpose string) string {
	return "virt-launcher-" + vmi.Name + "-" + Digest(string(vmi.UID), purpose)
}

// ActiveLauncherName names the launcher in which the guest runs, or is about to.
func ActiveLauncherName(vmi *kubevirtv1.VirtualMachineInstance) string {
	switch state := vmi.Status.MigrationState; {
	case state == nil:
		return LauncherName(vmi, "")
	case state.Completed && !state.Failed:
		return state.TargetPod
	default:
		return state.SourcePod
	}
}

// IsLauncher reports whether the Pod is a virt-launcher.
func IsLauncher(pod *corev1.Pod) bool { return pod.Labels[kubevirtv1.AppLabel] == launcherApp }

// IsAttachment reports whether the Pod brings hot-plugged volumes to a launcher's host.
func IsAttachment(pod *corev1.Pod) bool { return pod.Labels[kubevirtv1.AppLabel] == attachmentApp }

// InstanceName returns the VMI that a launcher or attachment Pod serves, or "".
func InstanceName(pod client.Object) string { return pod.GetAnnotations()[kubevirtv1.DomainAnnotation] }

// Launcher renders a Pod with the VMI's placement and the claims that it boots with. Hot-plugged ones are not among them.
func Launcher(vmi *kubevirtv1.VirtualMachineInstance, name string) *corev1.Pod {
	spec := vmi.Spec.DeepCopy()
	pod := newPod(vmi, name, launcherApp, metav1.NewControllerRef(vmi, kubevirtv1.VirtualMachineInstanceGroupVersionKind))
	own := pod.Labels
	pod.Labels = map[string]string{kubevirtv1.VirtualMachineNameLabel: strings.TrimRight(vmi.Name[:min(len(vmi.Name), 63)], "-.")}
	maps.Copy(pod.Labels, vmi.Labels)
	maps.Copy(pod.Labels, own)

	pod.Spec.NodeSelector = map[string]string{kubevirtv1.NodeSchedulable: "true", corev1.LabelArchStable: spec.Architecture}
	maps.Copy(pod.Spec.NodeSelector, spec.NodeSelector)
	pod.Spec.Affinity = spec.Affinity
	pod.Spec.Tolerations = spec.Tolerations
	pod.Spec.TopologySpreadConstraints = spec.TopologySpreadConstraints
	pod.Spec.PriorityClassName = spec.PriorityClassName
	pod.Spec.Containers[0].Resources.Requests = requests(&spec.Domain)
	for _, volume := range spec.Volumes {
		if ClaimName(volume) != "" && !Hotpluggable(volume) {
			mountClaim(pod, volume)
		} else if secret := UserDataSecret(volume); secret != "" {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
				Name: volume.Name + "-udata", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}},
			})
		}
	}
	return pod
}

// UserDataSecret returns the Secret from which a cloud-init volume takes its user data, or "".
func UserDataSecret(volume kubevirtv1.Volume) string {
	if source := volume.CloudInitNoCloud; source != nil && source.UserDataSecretRef != nil {
		return source.UserDataSecretRef.Name
	}
	if source := volume.CloudInitConfigDrive; source != nil && source.UserDataSecretRef != nil {
		return source.UserDataSecretRef.Name
	}
	return ""
}

// GuestMemory returns the memory that the guest sees.
func GuestMemory(domain *kubevirtv1.DomainSpec) *resource.Quantity {
	if domain.Memory != nil && domain.Memory.Guest != nil {
		return domain.Memory.Guest
	}
	if requested := domain.Resources.Requests.Memory(); !requested.IsZero() {
		return requested
	}
	return domain.Resources.Limits.Memory()
}

func requests(domain *kubevirtv1.DomainSpec) corev1.ResourceList {
	list := corev1.ResourceList{}
	cpu := cmp.Or(domain.CPU, &kubevirtv1.CPU{})
	vcpus := int64(max(cpu.Sockets, 1) * max(cpu.Cores, 1) * max(cpu.Threads, 1))
	list[corev1.ResourceCPU] = *resource.NewMilliQuantity(vcpus*1000/cpuAllocationRatio, resource.DecimalSI)
	if domain.Memory != nil && domain.Memory.Guest != nil {
		list[corev1.ResourceMemory] = *domain.Memory.Guest
	}
	maps.Copy(list, domain.Resources.Requests)
	return list
}

// Attachment renders the Pod that brings hot-plugged volumes to a launcher's host. Its name follows from both.
func Attachment(vmi *kubevirtv1.VirtualMachineInstance, launcher *corev1.Pod, volumes ...kubevirtv1.Volume) *corev1.Pod {
	var parts []string
	for _, volume := range volumes {
		parts = append(parts, volume.Name+"="+ClaimName(volume))
	}
	slices.Sort(parts)
	name := "hp-volume-" + Digest(append(parts, string(launcher.UID))...)
	pod := newPod(vmi, name, attachmentApp, metav1.NewControllerRef(launcher, corev1.SchemeGroupVersion.WithKind("Pod")))
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: launcher.Spec.NodeName}
	pod.Spec.Tolerations = slices.Clone(launcher.Spec.Tolerations)
	for _, volume := range volumes {
		mountClaim(pod, volume)
	}
	return pod
}

// Mounts reports whether the Pod has a volume of that name.
func Mounts(pod *corev1.Pod, volume string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume })
}

func newPod(vmi *kubevirtv1.VirtualMachineInstance, name, app string, owner *metav1.OwnerReference) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       vmi.Namespace,
			Name:            name,
			Labels:          map[string]string{kubevirtv1.AppLabel: app, kubevirtv1.CreatedByLabel: string(vmi.UID)},
			Annotations:     map[string]string{kubevirtv1.DomainAnnotation: vmi.Name},
			OwnerReferences: []metav1.OwnerReference{*owner},
		},
		Spec: corev1.PodSpec{
			RestartPolicy:                corev1.RestartPolicyNever,
			AutomountServiceAccountToken: new(false),
			Containers:                   []corev1.Container{{Name: "compute", Image: image}},
			// As with KubeVirt, this makes `kubectl drain` ask for --delete-emptydir-data.
			Volumes: []corev1.Volume{{Name: "hotplug-disks", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		},
	}
}

func mountClaim(pod *corev1.Pod, volume kubevirtv1.Volume) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume.Name, VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: ClaimName(volume)},
	}})
}
