package v1alpha1

// Conditions of a StorageBridge.
const (
	// ClassesPropagatedCondition is true while the tenant's classes follow those of the infra cluster.
	ClassesPropagatedCondition = "ClassesPropagated"
	// SnapshotClassesPropagatedCondition is true while the tenant has the snapshot classes that both clusters support.
	SnapshotClassesPropagatedCondition = "SnapshotClassesPropagated"
	// CredentialsReadyCondition is true while the CSI controller has what it needs to act in both clusters.
	CredentialsReadyCondition = "CredentialsReady"
	// ControllerReadyCondition is true while the CSI controller's Deployment is rolled out and available.
	ControllerReadyCondition = "ControllerReady"
	// NodePluginReadyCondition is true while every tenant Node knows its VM and runs the node plugin as its DaemonSet has it.
	NodePluginReadyCondition = "NodePluginReady"
	// DriverUpToDateCondition is false while the bridge waits for the manager's revision of the CSI driver, or has its turn
	// to take it. It is no part of Ready, as the earlier driver goes on working.
	DriverUpToDateCondition = "DriverUpToDate"
	// ClassesUsableCondition is false while no worker is in a zone of some class. It is a warning, and no part of Ready.
	ClassesUsableCondition = "ClassesUsable"
	// ClassRulesMatchedCondition is false while the spec has a name or pattern that matches no infra class. It is part of
	// Ready only if data depends on that.
	ClassRulesMatchedCondition = "ClassRulesMatched"
	// NamespaceGuardedCondition is true while the infra cluster refuses to delete a namespace whose volumes are to be kept.
	// It is a warning, and no part of Ready.
	NamespaceGuardedCondition = "NamespaceGuarded"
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
	// ReasonNoSnapshots is healthy: one of the clusters offers no snapshots.
	ReasonNoSnapshots           = "NoSnapshots"
	ReasonIssued                = "Issued"
	ReasonSupplied              = "Supplied"
	ReasonWaitingForCredentials = "WaitingForCredentials"
	ReasonImageNotSet           = "ImageNotSet"
	ReasonRollingOut            = "RollingOut"
	ReasonRolloutFailed         = "RolloutFailed"
	ReasonWaitingForTurn        = "WaitingForTurn"
	ReasonRolloutStopped        = "RolloutStopped"
	ReasonPostponed             = "Postponed"
	ReasonTakeoverNeeded        = "TakeoverNeeded"
	ReasonInvalidTakeover       = "InvalidTakeover"
	ReasonOldDriverRunning      = "OldDriverRunning"
	ReasonNamespaceMismatch     = "NamespaceMismatch"
	ReasonVMNotFound            = "VMNotFound"
	ReasonUsable                = "Usable"
	ReasonNoWorkerInZone        = "NoWorkerInZone"
	ReasonMatched               = "Matched"
	ReasonNoSuchClass           = "NoSuchClass"
	ReasonGuarded               = "Guarded"
	ReasonGuardMissing          = "GuardMissing"
	ReasonInvalidQuantity       = "InvalidQuantity"
	// ReasonOverLimit is a VolumeRelocation's, whose target has no room within its bridge's limits.
	ReasonOverLimit = "OverLimit"
)
