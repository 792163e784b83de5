// Package vms makes, observes and removes the VM of a machine.
package vms

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Owner identifies a machine in terms that survive clusterctl move. Its name is also the VM's.
type Owner struct {
	Name, Namespace string
	ClusterName     string
	ClusterID       string
}

// OwnerOf returns the identity that a machine has recorded.
func OwnerOf(machine *infrav1.KubevirtMachine) Owner {
	return Owner{
		Name:        machine.Name,
		Namespace:   machine.Namespace,
		ClusterName: machine.Labels[clusterv1.ClusterNameLabel],
		ClusterID:   machine.Annotations[infrav1.ClusterID],
	}
}

func (o Owner) labels() map[string]string {
	return map[string]string{
		infrav1.MachineNameLabel:      o.Name,
		infrav1.MachineNamespaceLabel: o.Namespace,
		clusterv1.ClusterNameLabel:    o.ClusterName,
		infrav1.ClusterID:             o.ClusterID,
	}
}

// Owns is true if the object's labels name this machine. What CAPK made has no cluster ID, and is judged without.
func (o Owner) Owns(obj metav1.Object) bool {
	labels := obj.GetLabels()
	id, stamped := labels[infrav1.ClusterID]
	return labels[infrav1.MachineNameLabel] == o.Name && labels[infrav1.MachineNamespaceLabel] == o.Namespace &&
		(!stamped || id == o.ClusterID)
}

const userdataSuffix = "-userdata"

func (o Owner) secretName() string { return o.Name + userdataSuffix }

func (o Owner) dataVolumeName(template string) string { return o.Name + "-" + template }
