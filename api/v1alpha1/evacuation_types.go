package v1alpha1

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EvacuationPolicy says how a VM with `evictionStrategy: External` leaves a host that is drained. Edits take effect at
// once, also on an evacuation that is under way.
type EvacuationPolicy struct {
	// LiveMigration is Preferred (the default) to migrate where that works and else restart or replace the machine,
	// Required to keep the host's drain waiting until a migration succeeds, or Never.
	// +optional
	LiveMigration LiveMigration `json:"liveMigration,omitempty"`

	// MigrationTimeoutSeconds is how long one migration may take once it has left KubeVirt's queue. The default is 900, and
	// 150 more for each GiB of the VM's memory.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MigrationTimeoutSeconds *int32 `json:"migrationTimeoutSeconds,omitempty"`

	// QueueTimeoutSeconds is how long a migration may stay in KubeVirt's queue while no other of its namespace makes progress.
	// The default is 3600, and 0 sets no limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	QueueTimeoutSeconds *int32 `json:"queueTimeoutSeconds,omitempty"`

	// MaxUnavailable is how many of the cluster's workers may be restarted or replaced at a time. The default is 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxUnavailable *int32 `json:"maxUnavailable,omitempty"`

	// DrainTimeoutSeconds is how long the tenant's Pods may delay a restart. The default is 600, and 0 sets no limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	DrainTimeoutSeconds *int32 `json:"drainTimeoutSeconds,omitempty"`

	// StableAddresses declares that a VM keeps its IP addresses over a restart. Without it a control plane machine is
	// replaced rather than restarted, because etcd does not survive a new address.
	// +optional
	StableAddresses *bool `json:"stableAddresses,omitempty"`
}

// LiveMigration says whether an evacuation migrates.
//
// +kubebuilder:validation:Enum=Preferred;Required;Never
type LiveMigration string

// The values of LiveMigration.
const (
	LiveMigrationPreferred LiveMigration = "Preferred"
	LiveMigrationRequired  LiveMigration = "Required"
	LiveMigrationNever     LiveMigration = "Never"
)

// Or returns the policy with the fields that it leaves out taken from another.
func (p EvacuationPolicy) Or(other EvacuationPolicy) EvacuationPolicy {
	return EvacuationPolicy{
		LiveMigration:           cmp.Or(p.LiveMigration, other.LiveMigration),
		MigrationTimeoutSeconds: cmp.Or(p.MigrationTimeoutSeconds, other.MigrationTimeoutSeconds),
		QueueTimeoutSeconds:     cmp.Or(p.QueueTimeoutSeconds, other.QueueTimeoutSeconds),
		MaxUnavailable:          cmp.Or(p.MaxUnavailable, other.MaxUnavailable),
		DrainTimeoutSeconds:     cmp.Or(p.DrainTimeoutSeconds, other.DrainTimeoutSeconds),
		StableAddresses:         cmp.Or(p.StableAddresses, other.StableAddresses),
	}
}

// MigrationTimeout returns the timeout, or its default before memory is counted, which is KubeVirt's own timeout for a
// target Pod.
func (p EvacuationPolicy) MigrationTimeout() time.Duration {
	return secondsOr(p.MigrationTimeoutSeconds, 15*time.Minute)
}

// QueueTimeout returns the timeout or its default. That is long, as the queue may be moving in other namespaces. Zero is no limit.
func (p EvacuationPolicy) QueueTimeout() time.Duration {
	return secondsOr(p.QueueTimeoutSeconds, time.Hour)
}

// UnavailableWorkers returns MaxUnavailable or its default.
func (p EvacuationPolicy) UnavailableWorkers() int {
	return int(*cmp.Or(p.MaxUnavailable, new(int32(1))))
}

// DrainTimeout returns the timeout, or its default, which is CAPK's. Zero is no limit.
func (p EvacuationPolicy) DrainTimeout() time.Duration {
	return secondsOr(p.DrainTimeoutSeconds, 10*time.Minute)
}

func secondsOr(seconds *int32, otherwise time.Duration) time.Duration {
	if seconds == nil {
		return otherwise
	}
	return time.Duration(*seconds) * time.Second
}

// Migration is one live migration of a VM.
type Migration struct {
	Phase MigrationPhase `json:"phase"`

	// +optional
	SourceHost string `json:"sourceHost,omitempty"`
	// +optional
	TargetHost string `json:"targetHost,omitempty"`

	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// +optional
	EndTime *metav1.Time `json:"endTime,omitempty"`

	// Message is KubeVirt's reason for a failure.
	// +optional
	Message string `json:"message,omitempty"`
}

// MigrationPhase is how far a migration has come.
//
// +kubebuilder:validation:Enum=Running;Succeeded;Failed
type MigrationPhase string

// The values of MigrationPhase.
const (
	MigrationRunning   MigrationPhase = "Running"
	MigrationSucceeded MigrationPhase = "Succeeded"
	MigrationFailed    MigrationPhase = "Failed"
)

const (
	// EvacuationAnnotation holds the progress of a KubevirtMachine's latest evacuation.
	EvacuationAnnotation = "berth.cluster.x-k8s.io/evacuation"
	// CordonAnnotation marks a tenant Node that Berth cordoned. Remove it to keep the cordon after the evacuation.
	CordonAnnotation = "berth.cluster.x-k8s.io/cordoned"
)

// Conditions of a KubevirtMachine that concern its moves between hosts. None of them is part of Ready.
const (
	// VMLiveMigratableCondition is true while the VM could migrate. KubeVirt's own reasons appear as they are.
	VMLiveMigratableCondition = "VMLiveMigratable"
	// VolumesFollowVMCondition is false while a hot-plugged volume is out of reach of some host that the VM may move to.
	VolumesFollowVMCondition = "VolumesFollowVM"
	// EvacuatedCondition is false while the VM is leaving a drained host, and afterwards tells how that ended.
	EvacuatedCondition = "Evacuated"
)

// Reasons of VMLiveMigratable and VolumesFollowVM.
const (
	ReasonMigratable     = "Migratable"
	ReasonNoOtherHost    = "NoOtherHost"
	ReasonVolumesFollow  = "VolumesFollow"
	ReasonVolumeConfined = "VolumeConfined"
)

// Reasons of Evacuated while it is false.
const (
	ReasonMigrating          = "Migrating"
	ReasonDraining           = "Draining"
	ReasonRestarting         = "Restarting"
	ReasonRemediating        = "Remediating"
	ReasonWaitingForPeer     = "WaitingForControlPlanePeer"
	ReasonWaitingForWorker   = "WaitingForWorker"
	ReasonMigrationRequired  = "MigrationRequired"
	ReasonRemediationBlocked = "RemediationBlocked"
)

// Reasons of Evacuated once it is true.
const (
	ReasonMigrated    = "Migrated"
	ReasonRestarted   = "Restarted"
	ReasonInterrupted = "Interrupted"
)
