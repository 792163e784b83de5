package v1alpha1

// Conditions of several kinds. Ready and Paused are Cluster API's.
const (
	// InfraReachableCondition is true while the infra cluster answers through the object's credential. While it is false,
	// the conditions that describe infra objects keep their last known values.
	InfraReachableCondition = "InfraReachable"
)

// Reasons that the infra cluster cannot be used.
const (
	ReasonConnected         = "Connected"
	ReasonConnecting        = "Connecting"
	ReasonUnreachable       = "InfraUnreachable"
	ReasonPermissionDenied  = "PermissionDenied"
	ReasonKindNotInstalled  = "KindNotInstalled"
	ReasonCredentialMissing = "CredentialMissing"
	ReasonCredentialInvalid = "CredentialInvalid"
	ReasonCredentialRefused = "CredentialRefused"
	ReasonInfraChanged      = "InfraChanged"
	ReasonNamespaceRefused  = "NamespaceRefused"
)

// Reasons of several conditions.
const (
	// ReasonRetrying marks a failure that Berth retries by itself.
	ReasonRetrying = "Retrying"
	// ReasonNameTaken means that an object of the name that Berth needs belongs to someone else.
	ReasonNameTaken = "NameTaken"
	// ReasonRejected means that the infra cluster refused an object, and the message has its words.
	ReasonRejected          = "Rejected"
	ReasonWaitingForCluster = "WaitingForCluster"
	ReasonUpToDate          = "UpToDate"
)

// Conditions of a KubevirtCluster.
const (
	// LoadBalancerAvailableCondition is true when the control plane endpoint is known and its Service is in sync.
	LoadBalancerAvailableCondition = "LoadBalancerAvailable"
	// FailureDomainsResolvedCondition is true when status.failureDomains is up to date.
	FailureDomainsResolvedCondition = "FailureDomainsResolved"
)

// Reasons of a KubevirtCluster's conditions.
const (
	ReasonAvailable              = "Available"
	ReasonWaitingForAddress      = "WaitingForAddress"
	ReasonInvalidService         = "InvalidService"
	ReasonDerived                = "Derived"
	ReasonListed                 = "Listed"
	ReasonDisabled               = "Disabled"
	ReasonWaitingForControlPlane = "WaitingForControlPlane"
	ReasonWaitingForTemplate     = "WaitingForTemplate"
)

// Conditions of a KubevirtMachine.
const (
	// TopologyResolvedCondition is true when the machine's region and zone were decided from all of its disks.
	TopologyResolvedCondition = "TopologyResolved"
	// VMProvisionedCondition is true while the VM runs.
	VMProvisionedCondition = "VMProvisioned"
	// BootstrapExecSucceededCondition is true once the tenant Node has joined and carries the provider ID.
	BootstrapExecSucceededCondition = "BootstrapExecSucceeded"
	// VMUpToDateCondition is false while the spec differs from the one that the VM was made from.
	VMUpToDateCondition = "VMUpToDate"
)

// Reasons of a KubevirtMachine's conditions. Those that CAPK has too keep its spelling.
const (
	ReasonResolved                        = "Resolved"
	ReasonNoMatchingHost                  = "NoMatchingHost"
	ReasonInvalidRecord                   = "InvalidRecord"
	ReasonWaitingForMachine               = "WaitingForMachine"
	ReasonWaitingForClusterInfrastructure = "WaitingForClusterInfrastructure"
	ReasonWaitingForBootstrapData         = "WaitingForBootstrapData"
	ReasonVMCreateFailed                  = "VMCreateFailed"
	ReasonUnknownKeys                     = "UnknownKeys"
	ReasonSpecChanged                     = "SpecChanged"
	ReasonVMRunning                       = "VMRunning"
	ReasonVMNotReady                      = "VMNotReady"
	ReasonVMStopped                       = "VMStopped"
	ReasonVMFailed                        = "VMFailed"
	ReasonVMDeleted                       = "VMDeleted"
	ReasonUnschedulable                   = "Unschedulable"
	ReasonDVPending                       = "DVPending"
	ReasonDVFailed                        = "DVFailed"
	ReasonDVNotReady                      = "DVNotReady"
	ReasonDVImagePullFailed               = "DVImagePullFailed"
	ReasonWaitingForTenant                = "WaitingForTenant"
	ReasonWaitingForNode                  = "WaitingForNode"
	ReasonNodeJoined                      = "NodeJoined"
	ReasonProviderIDMismatch              = "ProviderIDMismatch"
)

// Reasons that any object of a cluster may report.
const (
	// ReasonDuplicateClusterID says that the Cluster carries the ID of another, as a copy of its manifest does.
	ReasonDuplicateClusterID = "DuplicateClusterID"
	// ReasonTenantTooLarge says that the objects which Berth reads in a tenant take more memory than a tenant gets.
	ReasonTenantTooLarge = "TenantTooLarge"
	// ReasonTenantInterferes says that something in a tenant changes or undoes what Berth writes there.
	ReasonTenantInterferes = "TenantInterferes"
)

// ReasonForeignSource says that a VM template refers to another cluster's disk, snapshot or Secret.
const ReasonForeignSource = "ForeignSource"
