package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reported"
	"github.com/capi-berth/berth/internal/safely"
)

const (
	// detachTime is how long a deleted VM is kept for the tenant to detach its volumes, which takes about 20 s. Once the Node has
	// gone with its taint, Kubernetes would wait six minutes.
	detachTime = 2 * time.Minute
	detachPoll = 2 * time.Second
)

var outOfService = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: infrav1.FencingTaintValue, Effect: corev1.TaintEffectNoExecute}

// fence stores what is known of the VM's guests, and then has the tenant act on it.
func (p *pass) fence(ctx context.Context) error {
	leaving := !p.machine.DeletionTimestamp.IsZero() || p.guests.VM != nil && p.guests.VM.DeletionTimestamp != nil
	// The record goes first and does not wait for the tenant, whose API server may be the very VM that is to start again.
	if err := p.guests.Store(ctx, leaving); err != nil {
		return err
	}
	p.report.RevisitIn(p.guests.DueIn)
	// An operator's word that the guest has ended counts once, used or not, and never for a later failure.
	delete(p.machine.Annotations, infrav1.FencedAnnotation)

	var node *corev1.Node
	var err error
	if (p.guests.Eventful() || reportsFencing(p.machine)) && p.cluster != nil && p.cluster.DeletionTimestamp.IsZero() {
		if node, err = p.fenceNode(ctx); tenants.Away(err) {
			err = nil
		}
	}
	if leaving && p.guests.Guarded() && !p.guests.Endangers(p.guests.Guests, leaving) && !p.detaching(node) {
		return errors.Join(err, p.guests.Release(ctx))
	}
	return err
}

// fenceNode taints a Node whose guest is fenced, so that Kubernetes moves its pods and volumes, and undoes that when it is back.
func (p *pass) fenceNode(ctx context.Context) (*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	tenant, node, err := p.node(ctx)
	if err != nil {
		return nil, err
	}
	switch {
	case node == nil || p.isBack(node):
		if err := errors.Join(untaint(ctx, tenant, node), p.withdrawRemediation(ctx, blankSignature)); err != nil {
			return node, err
		}
		return node, p.guests.Forget(ctx)
	case readiness(node) != corev1.ConditionTrue && p.guests.Find(record.Guest.Fenced) != nil && p.guests.Find(record.Guest.Doubted) == nil:
		err = taint(ctx, tenant, node)
	}
	if p.guests.RestartedBlank(p.guests.Guests) && !p.report.Before(p.guests.RunningSince().Add(vms.BlankGrace)) && !annotations.HasSkipRemediation(p.owner) {
		err = errors.Join(err, p.requestRemediation(ctx, blankSignature))
	}
	return node, err
}

// isBack is true once the running guest's kubelet has reported. A Node stays Ready for most of a minute after its kubelet has
// gone, and one that is back may not get Ready while the taint keeps its network's pod away.
func (p *pass) isBack(node *corev1.Node) bool {
	ready, since := reported.NodeReady(node), p.guests.RunningSince()
	if guest := p.guests.Of(p.guests.VMI); since.IsZero() || guest == nil || guest.Fenced() {
		return false
	}
	return ready.LastHeartbeatTime.After(since) || ready.Status == corev1.ConditionTrue && slices.ContainsFunc(node.Spec.Taints, isOurs)
}

// detaching is true while the tenant has yet to free the volumes of a Node that Berth has tainted.
func (p *pass) detaching(node *corev1.Node) bool {
	fenced := p.guests.Find(record.Guest.Fenced)
	if node == nil || fenced == nil || len(node.Status.VolumesAttached) == 0 || !slices.ContainsFunc(node.Spec.Taints, isOurs) {
		return false
	}
	p.report.RevisitIn(detachPoll)
	return p.report.Before(fenced.Ended.Add(detachTime))
}

func isOurs(taint corev1.Taint) bool {
	return outOfService.MatchTaint(&taint) && taint.Value == outOfService.Value
}

func taint(ctx context.Context, tenant client.Client, node *corev1.Node) error {
	if slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return outOfService.MatchTaint(&taint) }) {
		return nil
	}
	return setTaints(ctx, tenant, node, append(slices.Clone(node.Spec.Taints), outOfService), "Tainted the Node out of service")
}

func untaint(ctx context.Context, tenant client.Client, node *corev1.Node) error {
	if node == nil || !slices.ContainsFunc(node.Spec.Taints, isOurs) {
		return nil
	}
	return setTaints(ctx, tenant, node, slices.DeleteFunc(slices.Clone(node.Spec.Taints), isOurs), "Lifted the Node's out-of-service taint")
}

func setTaints(ctx context.Context, tenant client.Client, node *corev1.Node, taints []corev1.Taint, act string) error {
	if err := safely.Patch(ctx, tenant, node, func() { node.Spec.Taints = taints }); err != nil {
		return fmt.Errorf("changing the taints of Node %s: %w", node.Name, err)
	}
	ctrl.LoggerFrom(ctx).Info(act)
	return nil
}
