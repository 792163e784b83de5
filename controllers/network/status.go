package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

const (
	// cleanupFinalizer is what a cloud controller left on the Services. Berth needs none, as it finds its own by their labels.
	cleanupFinalizer = "service.kubernetes.io/load-balancer-cleanup"
	// maxRefusals bounds the writes that a tenant can bring about with Services that get nothing.
	maxRefusals = 100
	// outage is all that a tenant learns of a failure between Berth and the infra cluster, whose address is not its business.
	outage = "the infra cluster cannot be used at the moment; Berth tries again, and the cluster's operator finds the cause on the KubevirtCluster"
)

// verdict is what became of one of the tenant's Services.
type verdict struct {
	service *corev1.Service
	// infra is its load balancer, or nil if it has none.
	infra *corev1.Service
	// over is true if it needs none any more.
	over bool
	err  error
}

func lastReport(service *corev1.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, infrav1.LoadBalancerCondition)
}

// tell gives each Service its address and condition.
func (r *round) tell(ctx context.Context, verdicts []verdict) (errs error) {
	refusals := 0
	for _, v := range verdicts {
		var err error
		switch {
		case apierrors.IsConflict(v.err), v.over && v.err != nil, r.Reports.Outdated(v.service):
		case v.over:
			err = r.withdraw(ctx, v.service)
		case v.infra != nil:
			err = r.publish(ctx, v.service, v.infra.Status.LoadBalancer, r.judge(v))
		case refusals < maxRefusals:
			refusals++
			// A Service that is yet to be adopted keeps the address that it has from before.
			var address corev1.LoadBalancerStatus
			if r.found[network.InfraName(v.service)].Service != nil {
				address = v.service.Status.LoadBalancer
			}
			err = r.publish(ctx, v.service, address, r.judge(v))
		}
		if err == nil && v.err == nil && r.tenant.rival == nil {
			err = r.release(ctx, v.service)
		}
		// A tenant that fails one write would keep each of the others waiting too.
		if errs = errors.Join(errs, err); err != nil && problem.As(err) == nil && apierrors.ReasonForError(err) == metav1.StatusReasonUnknown {
			break
		}
	}
	return errs
}

// tellOfOutage leaves every address as it is.
func (r *round) tellOfOutage(ctx context.Context, cause error) error {
	serving := r.balancers != nil && r.tenant != nil && r.tenant.rival == nil
	if !serving || !infracluster.IsUnavailable(cause) || problem.As(cause).Reason == infrav1.ReasonConnecting {
		return nil
	}
	waiting := slices.DeleteFunc(slices.Clone(r.tenant.services), func(service *corev1.Service) bool { return !network.NeedsLoadBalancer(service) })
	for _, service := range waiting[:min(len(waiting), maxRefusals)] {
		if err := r.publish(ctx, service, service.Status.LoadBalancer, r.judge(verdict{service: service, err: cause})); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) judge(v verdict) metav1.Condition {
	c := metav1.Condition{Type: infrav1.LoadBalancerCondition, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(r.Clock.Now())}
	switch {
	case infracluster.IsVerdict(v.err):
		c.Reason, c.Message = problem.As(v.err).Reason, v.err.Error()
	case v.err != nil:
		c.Reason, c.Message = infrav1.ReasonRetrying, outage
	case len(v.infra.Status.LoadBalancer.Ingress) == 0:
		c.Reason, c.Message = infrav1.ReasonWaitingForAddress, "waiting for the infra cluster's load balancer to give Service "+v.infra.Name+" an address"
	case r.rules.IgnoresAddresses(v.infra, v.service):
		c.Status, c.Reason = metav1.ConditionTrue, infrav1.ReasonPartlyServed
		c.Message = "externalIPs and loadBalancerIP are ignored; remove them, or have the cluster's operator set tenantLoadBalancers.allowAddresses"
	default:
		first := v.infra.Status.LoadBalancer.Ingress[0]
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, infrav1.ReasonServed, "the load balancer is at "+cmp.Or(first.IP, first.Hostname)
	}
	return c
}

// publish records an Event for each change of the condition, once that is stored.
func (r *round) publish(ctx context.Context, service *corev1.Service, address corev1.LoadBalancerStatus, condition metav1.Condition) error {
	after := service.DeepCopy()
	after.Status.LoadBalancer = *address.DeepCopy()
	changed := meta.SetStatusCondition(&after.Status.Conditions, condition)
	if err := r.saveStatus(ctx, service, after); err != nil || !changed {
		return err
	}
	now := metav1.NewTime(r.Clock.Now())
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: service.Namespace, Name: fmt.Sprintf("%s.%x", service.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: service.Namespace, Name: service.Name, UID: service.UID},
		Source:         corev1.EventSource{Component: "berth"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
		Type: corev1.EventTypeWarning, Reason: condition.Reason, Message: condition.Message,
	}
	if condition.Reason == infrav1.ReasonServed || condition.Reason == infrav1.ReasonWaitingForAddress {
		event.Type = corev1.EventTypeNormal
	}
	if err := r.tenant.Create(ctx, event); err != nil {
		// The condition has the same words, and another pass would find nothing to tell.
		ctrl.LoggerFrom(ctx).Info("Could not record an Event in the tenant", "reason", err.Error())
	}
	return nil
}

// withdraw takes back what Berth has written on a Service. One that has gained a class has its address from another controller.
func (r *round) withdraw(ctx context.Context, service *corev1.Service) error {
	after := service.DeepCopy()
	if meta.RemoveStatusCondition(&after.Status.Conditions, infrav1.LoadBalancerCondition) && service.Spec.LoadBalancerClass == nil {
		after.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
	return r.saveStatus(ctx, service, after)
}

func (r *round) saveStatus(ctx context.Context, service, after *corev1.Service) error {
	if equality.Semantic.DeepEqual(service.Status, after.Status) {
		return nil
	}
	return r.written(service, after, r.tenant.Status().Patch(ctx, after, client.MergeFromWithOptions(service, client.MergeFromWithOptimisticLock{})))
}

// release leaves a Service that has just been written to the pass which that write brings about.
func (r *round) release(ctx context.Context, service *corev1.Service) error {
	after := service.DeepCopy()
	if service.Spec.LoadBalancerClass != nil || r.Reports.Outdated(service) || !controllerutil.RemoveFinalizer(after, cleanupFinalizer) {
		return nil
	}
	return r.written(service, after, r.tenant.Patch(ctx, after, client.MergeFromWithOptions(service, client.MergeFromWithOptimisticLock{})))
}

func (r *round) written(before, after *corev1.Service, err error) error {
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing the tenant's Service %s: %w", client.ObjectKeyFromObject(before), err)
	}
	r.Reports.Note(before, after)
	return nil
}
