package template

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// remembered is more templates than a manager has. Beyond it, a pass costs a dry run.
const remembered = 1 << 14

// question is one version of a template, put to one infra cluster.
type question struct {
	template   types.UID
	generation int64
	server     string
}

// checkKeys has the infra cluster name the keys that it would drop. A template without any is not checked again.
func (r capacityReconciler) checkKeys(ctx context.Context, infra *infracluster.Access, template *infrav1.KubevirtMachineTemplate) error {
	config, _ := infra.Config()
	asked := question{template.UID, template.Generation, config.Host}
	if _, accepted := r.accepted.Get(asked); accepted {
		return nil
	}
	err := vms.CheckKeys(ctx, infra, &template.Spec.Template.Spec.VirtualMachineTemplate)
	if err == nil {
		r.accepted.Add(asked, nil)
	} else if !infracluster.IsVerdict(err) {
		// The machines report a cluster that takes no VM, and each is checked when it is made.
		ctrl.LoggerFrom(ctx).V(1).Info("Cannot check the template's keys", "cause", err)
		return lastVerdict(template)
	}
	return err
}

// lastVerdict holds while the infra cluster cannot be asked.
func lastVerdict(template *infrav1.KubevirtMachineTemplate) error {
	if ready := meta.FindStatusCondition(template.Status.Conditions, clusterv1.ReadyCondition); ready != nil && ready.Reason == infrav1.ReasonUnknownKeys {
		return problem.Unwatched(ready.Reason, "%s", ready.Message)
	}
	return nil
}
