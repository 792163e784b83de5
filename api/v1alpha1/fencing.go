package v1alpha1

const (
	// GuestsAnnotation records on a VM which of its VMIs ran on which host and boot, and what proves that they have ended.
	GuestsAnnotation = "berth.cluster.x-k8s.io/guests"
	// FencedAnnotation on a KubevirtMachine is its operator's word that the VMI with this UID can no longer write.
	FencedAnnotation = "berth.cluster.x-k8s.io/fenced"
	// FencingFinalizer keeps a VM, and with it the record, while a guest may still write to volumes that outlive the VM.
	FencingFinalizer = "berth.cluster.x-k8s.io/fencing"
	// FencingTaintValue tells Berth's out-of-service taint on a tenant Node from anybody else's.
	FencingTaintValue = "berth"
)

// FencedCondition of a KubevirtMachine is false while a guest is out of reach and may still write. It is true from the proof
// that it cannot until the Node is back, and absent otherwise. It is no part of Ready.
const FencedCondition = "Fenced"

// Reasons of Fenced while it is false.
const (
	ReasonHostNotReady   = "HostNotReady"
	ReasonHostDeleted    = "HostDeleted"
	ReasonHostUnknown    = "HostUnknown"
	ReasonEndUnconfirmed = "EndUnconfirmed"
)

// Reasons of Fenced once it is true.
const (
	ReasonGuestEnded       = "GuestEnded"
	ReasonHostRebooted     = "HostRebooted"
	ReasonHostOutOfService = "HostOutOfService"
	ReasonVouchedFor       = "VouchedFor"
)

// ReasonWaitingForFencing is a reason of Evacuated, and of a VolumeRelocation's volume.
const ReasonWaitingForFencing = "WaitingForFencing"

// ReasonRestartedBlank of VMProvisioned says that the VM has lost its root disk's contents, and its Node has not come back.
const ReasonRestartedBlank = "RestartedBlank"
