package template

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/lru"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/capacity"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/site"
)

type capacityReconciler struct {
	reconciler
	// accepted has the templates whose keys their infra cluster knows.
	accepted *lru.Cache
}

func (r capacityReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	template, cache := &infrav1.KubevirtMachineTemplate{}, r.reads.Begin(req, r.Client)
	if due, err := r.Get(ctx, req, template); !due {
		return ctrl.Result{}, err
	}
	parents, err := parentsOf(ctx, cache, template)
	if err != nil {
		return ctrl.Result{}, err
	}
	status := r.Reports.Begin(template)
	if !status.Paused(parents.Cluster) {
		status.Set(clusterv1.ReadyCondition, report.Outcome{Err: r.describe(ctx, template, parents), Reason: clusterv1.ReadyReason})
	}
	return status.Finish(ctx)
}

// parentsOf finds a cluster that uses the template. A template in a ClusterClass has none.
func parentsOf(ctx context.Context, cache client.Reader, template *infrav1.KubevirtMachineTemplate) (site.Parents, error) {
	name := site.ClusterName(template)
	if name == "" {
		var deployments clusterv1.MachineDeploymentList
		err := cache.List(ctx, &deployments, client.InNamespace(template.Namespace), client.MatchingFields{templateIndex: template.Name}, client.UnsafeDisableDeepCopy)
		if err != nil {
			return site.Parents{}, err
		}
		for _, deployment := range deployments.Items {
			// The least name, so that the choice does not follow the cache's order.
			if name == "" || deployment.Spec.ClusterName < name {
				name = deployment.Spec.ClusterName
			}
		}
	}
	return site.FindParents(ctx, cache, template.Namespace, name)
}

// describe keeps the last known capacity when it fails.
func (r capacityReconciler) describe(ctx context.Context, template *infrav1.KubevirtMachineTemplate, parents site.Parents) error {
	vm, err := template.Spec.Template.Spec.VirtualMachineTemplate.Decode()
	if err != nil {
		return problem.Stalled(topology.ReasonInvalidTemplate, "%v", err)
	}
	infra, connectErr := connect(ctx, r.Base, template, template, parents)

	var instancetype *instancetypev1.VirtualMachineInstancetypeSpec
	if vm.Instancetype != nil {
		if connectErr != nil {
			return connectErr
		}
		if instancetype, err = readInstancetype(ctx, infra, *vm.Instancetype); err != nil {
			return err
		}
	}
	// Inline settings need no infra cluster, so hosts that cannot be read only leave the architecture as it was.
	architecture, keysErr := template.Status.NodeInfo.Architecture, lastVerdict(template)
	if connectErr == nil {
		if hosts, err := vms.ReadHosts(ctx, infra, topology.Keys{}); err == nil {
			architecture, keysErr = hosts.Architecture(), r.checkKeys(ctx, infra, template)
		}
	}
	template.Status.Capacity, template.Status.NodeInfo = capacity.Of(vm, instancetype), capacity.NodeInfo(vm, architecture)
	if keysErr != nil {
		return keysErr
	}
	if _, known := template.Status.Capacity[corev1.ResourceMemory]; !known {
		return problem.Stalled(infrav1.ReasonCapacityUnknown, "the VM template sets no memory; set domain.memory.guest or an instancetype")
	}
	return nil
}

func readInstancetype(ctx context.Context, infra *infracluster.Access, matcher kubevirtv1.InstancetypeMatcher) (*instancetypev1.VirtualMachineInstancetypeSpec, error) {
	if matcher.Name == "" {
		return nil, problem.Stalled(infrav1.ReasonCapacityUnknown,
			"KubeVirt infers the instancetype only when a VM is made; name it to scale from zero")
	}
	instancetype, err := vms.Instancetype(ctx, infra, matcher)
	if apierrors.IsNotFound(err) {
		return nil, problem.Waiting(infrav1.ReasonInstancetypeNotFound, "waiting for the instancetype %s to exist in the infra cluster", matcher.Name)
	}
	return instancetype, err
}
