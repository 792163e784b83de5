package v1alpha1

// ClusterDeletion says what becomes of a tenant's volumes and snapshots when its Cluster is deleted.
//
// +kubebuilder:validation:Enum=FollowPolicy;KeepAll
type ClusterDeletion string

// The values of ClusterDeletion.
const (
	// ClusterDeletionFollowPolicy deletes those whose policy in the tenant is known to be Delete.
	ClusterDeletionFollowPolicy ClusterDeletion = "FollowPolicy"
	// ClusterDeletionKeepAll deletes none.
	ClusterDeletionKeepAll ClusterDeletion = "KeepAll"
)

// Conditions of a StorageBridge that are no part of Ready, as the tenant's volumes work without.
const (
	// VolumesRecordedCondition is true while the records on the infra volumes follow the tenant.
	VolumesRecordedCondition = "VolumesRecorded"
	// VolumesSettledCondition appears when a deletion begins, and tells what it waits for.
	VolumesSettledCondition = "VolumesSettled"
)

// Their reasons.
const (
	ReasonRecorded                  = "Recorded"
	ReasonWaitingForClusterDeletion = "WaitingForClusterDeletion"
	ReasonWaitingForVMs             = "WaitingForVMs"
	ReasonSettled                   = "VolumesSettled"
)

const (
	// VolumesFinalizer holds a StorageBridge and its Cluster until the tenant's volumes are settled, and a credential Secret
	// until its last user is gone.
	VolumesFinalizer = "berth.cluster.x-k8s.io/volumes"
	// HeldLabel marks a Secret that has VolumesFinalizer, so that the manager need watch no other.
	HeldLabel = "berth.cluster.x-k8s.io/held"
	// CredentialAnnotation names the Secret beside a StorageBridge that leads to its volumes, or is empty for the management
	// cluster. The KubevirtCluster, which also says so, is gone before the volumes are settled.
	CredentialAnnotation = "berth.cluster.x-k8s.io/credential"
)
