package vms

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// SharesCluster is true if the object's labels name the owner's cluster. Other providers set only some of those labels.
func (o Owner) SharesCluster(obj metav1.Object) bool {
	agrees := func(key, value string) bool {
		actual, set := obj.GetLabels()[key]
		return !set || actual == value
	}
	return obj.GetLabels()[clusterv1.ClusterNameLabel] == o.ClusterName &&
		agrees(infrav1.MachineNamespaceLabel, o.Namespace) && agrees(infrav1.ClusterID, o.ClusterID)
}

// Locate returns the region and zone of a running VM that Berth may not have made. Berth gave such a VM no affinity, so only
// what the scheduler enforces by itself counts: the VM's own selectors, and the volumes of its lasting disks.
func Locate(ctx context.Context, infra *infracluster.Access, vm *kubevirtv1.VirtualMachine, keys topology.Keys) (record.Placement, error) {
	if placement, _ := record.ReadPlacement(vm); placement != nil {
		return *placement, nil
	}
	if vm.Spec.Template == nil {
		return record.Placement{}, nil
	}
	decision, err := decideFor(ctx, infra, vm.Spec.Template.Spec, keys)
	if err != nil && (problem.As(err) == nil || infracluster.IsUnavailable(err)) {
		return record.Placement{}, err
	}
	// The VM runs, so a decision that could not be made in full leaves it without a zone rather than without volumes.
	if len(decision.Denied) > 0 {
		return record.Placement{}, nil
	}
	return decision.Placement, nil
}
