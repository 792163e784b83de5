package v1alpha1

import networkingv1 "k8s.io/api/networking/v1"

// TenantLoadBalancers says how a tenant's Services of type LoadBalancer become Services of the infra cluster.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.network) && has(self.backends) && self.backends == 'Selector')",message="a selector reaches only the pod network, so network cannot be set with it"
type TenantLoadBalancers struct {
	// LoadBalancerClass is the class of new infra Services. That of an existing one cannot change.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	LoadBalancerClass string `json:"loadBalancerClass,omitempty"`

	// Annotations are set on every infra Service, and win over a tenant's.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// AllowedAnnotations are the keys that are copied from a tenant's Service. A final * stands for any text.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MaxLength=317
	// +kubebuilder:validation:items:Pattern=`^([-A-Za-z0-9_./]+\*?|\*)$`
	AllowedAnnotations []string `json:"allowedAnnotations,omitempty"`

	// AllowAddresses copies a tenant's externalIPs and loadBalancerIP. With them a tenant can take the traffic for any address.
	// +optional
	AllowAddresses bool `json:"allowAddresses,omitempty"`

	// MaxServices is how many Services are served. Lowering it removes none.
	// +optional
	// +kubebuilder:default=50
	// +kubebuilder:validation:Minimum=0
	MaxServices *int32 `json:"maxServices,omitempty"`

	// MaxPorts is how many ports they may have together. Each takes one of the infra cluster's node ports.
	// +optional
	// +kubebuilder:default=200
	// +kubebuilder:validation:Minimum=0
	MaxPorts *int32 `json:"maxPorts,omitempty"`

	// Backends is EndpointSlices (the default), which Berth writes, or Selector, for a balancer that refuses a Service without one.
	// +optional
	Backends BackendMode `json:"backends,omitempty"`

	// Network names the network of the VMs that takes the traffic. By default it is that of each machine's first internal address.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Network string `json:"network,omitempty"`
}

// BackendMode says how an infra Service finds the workers.
//
// +kubebuilder:validation:Enum=EndpointSlices;Selector
type BackendMode string

// The values of BackendMode.
const (
	BackendsEndpointSlices BackendMode = "EndpointSlices"
	BackendsSelector       BackendMode = "Selector"
)

// Isolation says whom a cluster's VMs may talk to besides each other, their control plane, DNS and the outside.
type Isolation struct {
	// InfraRanges are the address ranges of the infra cluster's Pods and Services, as CIDRs. All else is the outside.
	// By default they are all the private ranges, since Kubernetes does not tell which of them its Pods use.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=43
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self) && cidr(self).prefixLength() > 0",message="must be a CIDR such as 10.244.0.0/16, and not all addresses"
	InfraRanges []string `json:"infraRanges,omitempty"`

	// Peers are admitted too, in both directions and on every port.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=100
	Peers []networkingv1.NetworkPolicyPeer `json:"peers,omitempty"`
}

// Conditions that a KubevirtCluster has while the part of its spec is set. Neither counts towards Ready.
const (
	// TenantLoadBalancersReadyCondition is true while every LoadBalancer Service of the tenant has its infra Service.
	TenantLoadBalancersReadyCondition = "TenantLoadBalancersReady"
	// IsolatedCondition is true while the NetworkPolicy is in place around every VM.
	IsolatedCondition = "Isolated"
)

// LoadBalancerCondition is on a tenant's Service, and is true while that has the address of an infra Service in its shape.
const LoadBalancerCondition = "berth.cluster.x-k8s.io/LoadBalancer"

// Reasons of those conditions.
const (
	ReasonServed = "Served"
	// ReasonPartlyServed is healthy: a Service is served without the addresses that it asks for.
	ReasonPartlyServed           = "PartlyServed"
	ReasonOtherControllerRunning = "OtherControllerRunning"
	ReasonNoSuchNetwork          = "NoSuchNetwork"
	ReasonPolicyApplied          = "PolicyApplied"
	ReasonRangesIncomplete       = "RangesIncomplete"
	ReasonMachineElsewhere       = "MachineElsewhere"
)

const (
	// NetworkAnnotation records the infra namespaces of a KubevirtCluster's load balancers and NetworkPolicies, so that deletion looks there.
	NetworkAnnotation = "berth.cluster.x-k8s.io/network"
	// NetworkFinalizer holds a KubevirtCluster until those are gone.
	NetworkFinalizer = "berth.cluster.x-k8s.io/network"
	// ExternalCloudProviderAnnotation marks a tenant Node whose kubelet leaves its addresses to Berth.
	ExternalCloudProviderAnnotation = "berth.cluster.x-k8s.io/external-cloud-provider"
)

// Labels that name a tenant's Service on its infra Service, as cloud-provider-kubevirt's do.
const (
	TenantServiceNameLabel      = "cluster.x-k8s.io/tenant-service-name"
	TenantServiceNamespaceLabel = "cluster.x-k8s.io/tenant-service-namespace"
)
