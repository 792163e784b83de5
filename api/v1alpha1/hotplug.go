package v1alpha1

// MaxVolumesAnnotation tells the CSI node plugin on a tenant Node that its VM takes fewer volumes than usual, and how many.
const MaxVolumesAnnotation = "berth.cluster.x-k8s.io/max-volumes"

// VolumesHotpluggableCondition of a KubevirtMachine is false while a setting of its VM keeps the tenant's volumes out. It is
// no part of Ready.
const VolumesHotpluggableCondition = "VolumesHotpluggable"

// Reasons of VolumesHotpluggable.
const (
	ReasonHotpluggable          = "Hotpluggable"
	ReasonHotplugDisabled       = "HotplugDisabled"
	ReasonUpdateVolumesStrategy = "UpdateVolumesStrategy"
)
