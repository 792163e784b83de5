package v1alpha1

import ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

// NetworkPolicy says what a machine's interfaces are for. Interfaces go by their names in the VM template.
type NetworkPolicy struct {
	// Internal lists the interfaces whose addresses are reported as InternalIP. When neither this nor External is set,
	// every address is reported as both.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Internal []string `json:"internal,omitempty"`

	// External lists the interfaces whose addresses are reported as ExternalIP.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	External []string `json:"external,omitempty"`

	// Static gives interfaces addresses from Cluster API's IPAM pools. The other interfaces use DHCP.
	// +optional
	// +listType=map
	// +listMapKey=interface
	// +kubebuilder:validation:MaxItems=32
	Static []StaticInterface `json:"static,omitempty"`
}

// StaticInterface is an interface with addresses from IPAM pools.
type StaticInterface struct {
	// Interface must be on a secondary network, as the infra cluster assigns the pod network's addresses.
	// +kubebuilder:validation:MinLength=1
	Interface string `json:"interface"`

	// Pools each give one address. For dual stack, list one of each family.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	Pools []ipamv1.IPPoolReference `json:"pools"`

	// Nameservers are the IP addresses of DNS servers.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Nameservers []string `json:"nameservers,omitempty"`
}

// CloudInitSource is the kind of disk that a guest reads its userdata from.
//
// +kubebuilder:validation:Enum=ConfigDrive;NoCloud
type CloudInitSource string

// The values of CloudInitSource.
const (
	CloudInitConfigDrive CloudInitSource = "ConfigDrive"
	CloudInitNoCloud     CloudInitSource = "NoCloud"
)

// Reasons that a machine's network holds up its VM.
const (
	ReasonInvalidNetwork      = "InvalidNetwork"
	ReasonWaitingForIPAddress = "WaitingForIPAddress"
)

// IPAddressClaimFinalizer keeps an address taken until the VM that uses it is gone.
const IPAddressClaimFinalizer = "berth.cluster.x-k8s.io/address"
