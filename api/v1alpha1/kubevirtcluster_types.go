package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// KubevirtCluster is the infrastructure of one tenant cluster: its control plane Service, its failure domains and its network.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kubevirtclusters,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io="
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.metadata.labels.cluster\.x-k8s\.io/cluster-name`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Host",type=string,JSONPath=`.spec.controlPlaneEndpoint.host`
// +kubebuilder:printcolumn:name="Port",type=integer,JSONPath=`.spec.controlPlaneEndpoint.port`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KubevirtCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec KubevirtClusterSpec `json:"spec,omitzero"`
	// +optional
	Status KubevirtClusterStatus `json:"status,omitzero"`
}

// KubevirtClusterSpec is the wanted state of a KubevirtCluster.
type KubevirtClusterSpec struct {
	// ControlPlaneEndpoint is where the tenant's API server is reached. A host or port that is left out is filled in from
	// the Service.
	// +optional
	ControlPlaneEndpoint APIEndpoint `json:"controlPlaneEndpoint,omitzero"`

	// ControlPlaneServiceTemplate shapes the Service in front of the control plane VMs.
	// +optional
	ControlPlaneServiceTemplate ControlPlaneServiceTemplate `json:"controlPlaneServiceTemplate,omitzero"`

	// FailureDomains overrides the zones that Berth derives from the cluster's machine templates.
	// +optional
	FailureDomains FailureDomainPolicy `json:"failureDomains,omitzero"`

	// Evacuation says how the cluster's machines leave a drained host.
	// +optional
	Evacuation EvacuationPolicy `json:"evacuation,omitzero"`

	// TenantLoadBalancers serves the tenant's Services of type LoadBalancer, even if it is empty. Removing it deletes their
	// infra Services, which gives up their addresses.
	// +optional
	TenantLoadBalancers *TenantLoadBalancers `json:"tenantLoadBalancers,omitempty"`

	// Isolation keeps a NetworkPolicy around the cluster's VMs, even if it is empty.
	// +optional
	Isolation *Isolation `json:"isolation,omitempty"`

	// SSHKeys is kept for objects that CAPK stored. Berth never connects to a guest, and ignores it.
	// +optional
	SSHKeys SSHKeys `json:"sshKeys,omitzero"`

	// InfraClusterSecretRef names a Secret with the infra cluster's `kubeconfig` and, optionally, a `namespace`. Without
	// it, the management cluster is the infra cluster.
	// +optional
	InfraClusterSecretRef *corev1.ObjectReference `json:"infraClusterSecretRef,omitempty"`
}

// APIEndpoint is the address of an API server. The zero values, which CAPK stores, mean "not set".
type APIEndpoint struct {
	// Host is an IP address or a DNS name.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	Host string `json:"host,omitempty"`

	// Port is a TCP port.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
}

// ServiceTypeNone asks for no control plane Service.
const ServiceTypeNone corev1.ServiceType = "None"

// ControlPlaneServiceTemplate shapes the control plane Service.
type ControlPlaneServiceTemplate struct {
	// +optional
	// +nullable
	ObjectMeta InfraMetadata `json:"metadata,omitzero"`

	// +optional
	Spec ServiceSpecTemplate `json:"spec,omitzero"`
}

// ServiceSpecTemplate is the part of a Service's spec that can be chosen.
type ServiceSpecTemplate struct {
	// Type is ClusterIP (the default), NodePort, LoadBalancer, or None when something else provides the endpoint.
	// +optional
	Type corev1.ServiceType `json:"type,omitempty"`
}

// FailureDomainPolicy overrides the derived failure domains.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.disabled) && self.disabled && has(self.zones))",message="zones cannot be listed while failure domains are disabled"
type FailureDomainPolicy struct {
	// Disabled publishes no failure domains.
	// +optional
	Disabled bool `json:"disabled,omitempty"`

	// Zones are published in place of the derived ones.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	Zones []string `json:"zones,omitempty"`
}

// SSHKeys locates the key pair that CAPK made.
type SSHKeys struct {
	// +optional
	ConfigRef *corev1.ObjectReference `json:"configRef,omitempty"`
	// +optional
	DataSecretName *string `json:"dataSecretName,omitempty"`
}

// KubevirtClusterStatus is the observed state of a KubevirtCluster.
type KubevirtClusterStatus struct {
	// Ready repeats initialization.provisioned for readers of the v1beta1 contract.
	// +optional
	// +kubebuilder:default=false
	Ready bool `json:"ready"`

	// +optional
	Initialization Initialization `json:"initialization,omitzero"`

	// FailureDomains are the zones that this cluster's machines can be placed in, sorted by name.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=100
	FailureDomains []clusterv1.FailureDomain `json:"failureDomains,omitempty"`

	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// GetConditions returns the status conditions.
func (c *KubevirtCluster) GetConditions() []metav1.Condition { return c.Status.Conditions }

// SetConditions replaces the status conditions.
func (c *KubevirtCluster) SetConditions(conditions []metav1.Condition) {
	c.Status.Conditions = conditions
}

// KubevirtClusterList is a list of KubevirtClusters.
//
// +kubebuilder:object:root=true
type KubevirtClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KubevirtCluster `json:"items"`
}
