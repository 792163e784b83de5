package v1alpha1

// Conditions of a StorageBridge.
const (
	// ClassesPropagatedCondition is true while the tenant's classes follow those of the infra cluster.
	ClassesPropagatedCondition = "ClassesPropagated"
)

// Reasons of a StorageBridge's conditions.
const (
	ReasonDuplicateBridge = "DuplicateBridge"
	ReasonPropagated      = "Propagated"
	// ReasonPartlyPropagated is healthy: the tenant has a class of its own where one of Berth's would go.
	ReasonPartlyPropagated = "PartlyPropagated"
	ReasonAllWithheld      = "AllWithheld"
	ReasonLookupFailed     = "LookupFailed"
	ReasonFallback         = "Fallback"
)
