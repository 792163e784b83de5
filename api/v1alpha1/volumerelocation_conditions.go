package v1alpha1

// Reasons of a VolumeRelocation's Ready condition, and of its claims.
const (
	ReasonMoved            = "Moved"
	ReasonWaitingForBridge = "WaitingForBridge"
	ReasonDifferentInfra   = "DifferentInfra"
	// ReasonInvalidSelection means that what the request names is absent, ambiguous or not the source's.
	ReasonInvalidSelection = "InvalidSelection"
	ReasonInvalidKey       = "InvalidKey"
	ReasonSourceInUse      = "SourceInUse"
	// ReasonWaitingForOthers means that a claim is ready to move, and another of the request is not.
	ReasonWaitingForOthers = "WaitingForOthers"
	ReasonNoMatchingClass  = "NoMatchingClass"
	ReasonOutOfReach       = "OutOfReach"
	// ReasonTargetConflict means that a claim or PersistentVolume of the target is in the way.
	ReasonTargetConflict   = "TargetConflict"
	ReasonWaitingForTarget = "WaitingForTarget"
	ReasonWaitingForDetach = "WaitingForDetach"
	// ReasonTaken means that another request moves the volume, or has moved it.
	ReasonTaken      = "Taken"
	ReasonVolumeGone = "VolumeGone"
	// ReasonAbandoned means that the request was deleted before the claim had arrived.
	ReasonAbandoned = "Abandoned"
)

// The marks of a relocation.
const (
	// SelectionAnnotation records the volumes that a VolumeRelocation found, and how each has ended.
	SelectionAnnotation = "berth.cluster.x-k8s.io/selection"
	// RelocationFinalizer holds a VolumeRelocation while one of its volumes may be between two clusters.
	RelocationFinalizer = "berth.cluster.x-k8s.io/relocation"
)
