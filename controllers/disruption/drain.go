package disruption

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/drain"
	"github.com/capi-berth/berth/internal/rules/mobility"
)

const (
	// A refused eviction can only be asked for again, and watching would hold every tenant Pod in memory. So Pods are
	// polled: often at first, when most Pods go, and then at kubectl's pace.
	firstRound = 500 * time.Millisecond
	lastRound  = 5 * time.Second
	// roundTimeout keeps a tenant that hangs from holding a worker.
	roundTimeout = 10 * time.Second
)

// drain makes one round of evictions, and goes on to the restart when the Node is empty or time is up.
func (p *pass) drain(ctx context.Context) error {
	instance, err := p.mobility.Read(ctx, p.infra, p.state)
	if err != nil {
		return err
	}
	if p.policy.LiveMigration == infrav1.LiveMigrationRequired || p.restartObstacle(instance) != "" {
		// The policy was changed meanwhile.
		if err := p.uncordon(ctx); err != nil {
			return err
		}
		return p.enter(ctx, record.Choosing)
	}

	if err := p.empty(ctx, instance); err != nil {
		if timeout := p.policy.DrainTimeout(); timeout == 0 || p.within(timeout) {
			p.nextRound()
			return problem.Waiting(infrav1.ReasonDraining, "draining Node %s: %v", p.machine.Name, err)
		}
		p.Recorder.Eventf(p.machine, nil, corev1.EventTypeWarning, "DrainTimedOut", "Drain",
			"Giving up the drain of Node %s after %s: %.800v", p.machine.Name, p.policy.DrainTimeout(), err)
	}
	return p.enterInTurn(ctx, record.Restarting)
}

func (p *pass) nextRound() {
	p.report.RevisitIn(min(max(firstRound, p.Clock.Since(p.record.Since.Time)/4), lastRound))
}

// empty returns nil once the Node is cordoned and nothing is left to wait for.
func (p *pass) empty(ctx context.Context, instance migrations.Mobility) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	tenant, node, err := p.node(ctx)
	if node == nil {
		return err
	}
	p.record.BootID = node.Status.NodeInfo.BootID
	if err := cordon(ctx, tenant, node); err != nil {
		return err
	}
	if err := p.evictPods(ctx, tenant, node); err != nil {
		return err
	}
	// On a host that it cannot reach, such a disk would hold up every other attach and detach of the VM.
	if confined := instance.Confined(); len(confined) > 0 {
		return fmt.Errorf("waiting for the tenant to detach %s", mobility.Describe(confined))
	}
	return nil
}

// evictPods asks the Pods whose turn it is to go, and returns an error that names one as long as any is left.
func (p *pass) evictPods(ctx context.Context, tenant client.Client, node *corev1.Node) error {
	batch, later, err := p.nextBatch(ctx, tenant, node)
	if err != nil {
		return err
	}
	left, example := later, ""
	for _, pod := range batch {
		switch err := evict(ctx, tenant, pod); {
		case apierrors.IsNotFound(err):
			continue
		case err != nil:
			example = fmt.Sprintf("%s, which cannot be evicted: %s", client.ObjectKeyFromObject(pod), refusal(err))
		case example == "":
			example = client.ObjectKeyFromObject(pod).String()
		}
		left++
	}
	if left == 0 {
		return nil
	}
	return fmt.Errorf("waiting for Pods to go (%d), such as %s", left, cmp.Or(example, "those that a MachineDrainRule drains later"))
}

func (p *pass) nextBatch(ctx context.Context, tenant client.Client, node *corev1.Node) (batch []drain.Pod, later int, err error) {
	var all clusterv1.MachineDrainRuleList
	// Drains are rare, and a rule that was made a moment ago may be the one that spares a Pod.
	if err := p.Live.List(ctx, &all, client.InNamespace(p.owner.Namespace)); err != nil {
		return nil, 0, fmt.Errorf("listing MachineDrainRules: %w", err)
	}
	rules, err := drain.RulesFor(all.Items, p.owner, p.cluster)
	if err != nil {
		return nil, 0, err
	}
	var namespaces corev1.NamespaceList
	if len(rules) > 0 {
		if err := tenant.List(ctx, &namespaces); err != nil {
			return nil, 0, fmt.Errorf("listing the namespaces: %w", err)
		}
	}
	pods, err := podsOn(ctx, tenant, node)
	batch, later = rules.Next(pods, namespaces.Items, readiness(node) == corev1.ConditionUnknown)
	return batch, later, err
}

func podsOn(ctx context.Context, tenant client.Client, node *corev1.Node) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := tenant.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
		return nil, fmt.Errorf("listing the Pods of Node %s: %w", node.Name, err)
	}
	return pods.Items, nil
}

func evict(ctx context.Context, tenant client.Client, pod drain.Pod) error {
	if !pod.Evict {
		return nil
	}
	// A StatefulSet's next Pod has the same name, on another Node.
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}}
	err := tenant.SubResource("eviction").Create(ctx, pod.Pod, eviction)
	if err == nil {
		ctrl.LoggerFrom(ctx).Info("Evicted a Pod", "pod", client.ObjectKeyFromObject(pod))
	}
	return err
}

// refusal prefers the cause, which names the disruption budget.
func refusal(err error) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return cause.Message
	}
	return err.Error()
}
