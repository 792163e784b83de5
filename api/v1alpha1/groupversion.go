// Package v1alpha1 holds Berth's kinds. The Kubevirt* kinds are a superset of those of
// cluster-api-provider-kubevirt (CAPK), so that its manifests and stored objects keep working.
//
// +kubebuilder:object:generate=true
// +groupName=infrastructure.cluster.x-k8s.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of every kind in this package.
var GroupVersion = schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1alpha1"}

// The kinds that Cluster API's objects refer to.
const (
	ClusterKind         = "KubevirtCluster"
	MachineKind         = "KubevirtMachine"
	MachineTemplateKind = "KubevirtMachineTemplate"
)

// AddToScheme registers every kind in this package.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&KubevirtCluster{}, &KubevirtClusterList{},
		&KubevirtClusterTemplate{}, &KubevirtClusterTemplateList{},
		&KubevirtMachine{}, &KubevirtMachineList{},
		&KubevirtMachineTemplate{}, &KubevirtMachineTemplateList{},
		&StorageBridge{}, &StorageBridgeList{},
		&VolumeRelocation{}, &VolumeRelocationList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
