package v1alpha1

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Enforcement says which infra classes a tenant may get new volumes from.
//
// +kubebuilder:validation:Enum=AllowAll;Propagated
type Enforcement string

// The values of Enforcement.
const (
	// EnforcementAllowAll lets the tenant's own classes name any infra class that Include and Exclude admit.
	EnforcementAllowAll Enforcement = "AllowAll"
	// EnforcementPropagated admits only the propagated classes.
	EnforcementPropagated Enforcement = "Propagated"
)

// Takeover describes a kubevirt-csi install. It stays in the spec for as long as that install's volumes exist.
type Takeover struct {
	// Labels are the install's --infra-cluster-labels. An infra volume is the tenant's only if it has them all.
	// +optional
	// +kubebuilder:validation:MaxProperties=20
	Labels map[string]string `json:"labels,omitempty"`

	// VolumePrefix is the install's --volume-prefix. The default is pvc.
	// +optional
	// +kubebuilder:validation:MaxLength=26
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	VolumePrefix string `json:"volumePrefix,omitempty"`
}

// OrDefault fills in what is not set. The receiver may be nil.
func (t *Takeover) OrDefault() Takeover {
	takeover := ptr.Deref(t, Takeover{})
	takeover.VolumePrefix = cmp.Or(takeover.VolumePrefix, "pvc")
	return takeover
}

// Driver tunes the CSI driver's pods.
type Driver struct {
	// Image runs the controller and the node plugin. The default is the manager's --csi-image.
	// +optional
	Image string `json:"image,omitempty"`

	// ImagePullSecrets serve the controller's pod. They are in the StorageBridge's namespace.
	// +optional
	// +listType=atomic
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`

	// KubeletDir is kubelet's root folder on the tenant's Nodes. The default is /var/lib/kubelet.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^(/[-A-Za-z0-9_.]+)+$`
	KubeletDir string `json:"kubeletDir,omitempty"`

	// Replicas is how many pods the controller has. One acts at a time. The default is 2, so that the other takes over within
	// 30 s if its host dies.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=5
	Replicas *int32 `json:"replicas,omitempty"`

	// NodeSelector limits the hosts of the controller's pods, beside kubernetes.io/os.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Tolerations are added to the controller's pods. Unless they say otherwise, a pod leaves a silent host after 30 s.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// PriorityClassName is that of the controller's pods.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	PriorityClassName string `json:"priorityClassName,omitempty"`

	// Labels are added to the controller's pods. Berth's own cannot be replaced.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	Labels map[string]string `json:"labels,omitempty"`

	// +optional
	Controller Container `json:"controller,omitzero"`
	// +optional
	Node Container `json:"node,omitzero"`
	// +optional
	Provisioner Container `json:"provisioner,omitzero"`
	// +optional
	Attacher Container `json:"attacher,omitzero"`
	// +optional
	Resizer Container `json:"resizer,omitzero"`
	// +optional
	Snapshotter Container `json:"snapshotter,omitzero"`
}

// Container replaces the defaults of one of the driver's containers.
type Container struct {
	// Image replaces the manager's default, which for a sidecar is a flag such as --csi-attacher-image.
	// +optional
	Image string `json:"image,omitempty"`
	// +optional
	Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
}
