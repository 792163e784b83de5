package machine

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/problem"
)

// tenantTimeout is how long after its deletion began a machine waits for a tenant that does not answer.
const tenantTimeout = time.Minute

// removeUnclaimedNode deletes a Node that joined too late for Cluster API to learn of it. Cluster API deletes the others,
// and there is no cloud controller to notice this one.
func (p *pass) removeUnclaimedNode(ctx context.Context) error {
	if p.machine.Spec.ProviderID == "" || p.owner == nil || p.owner.Status.NodeRef.IsDefined() || p.Cluster == nil ||
		p.Cluster.DeletionTimestamp != nil || !ptr.Deref(p.Cluster.Status.Initialization.ControlPlaneInitialized, false) {
		return nil
	}
	err := p.removeNode(ctx)
	if err == nil {
		return nil
	}
	// A manager that has only just started has not tried yet.
	untried := tenants.Away(err) && !p.Tenants.FailsProbes(client.ObjectKeyFromObject(p.Cluster))
	if !untried && p.Clock.Since(p.machine.DeletionTimestamp.Time) > tenantTimeout {
		p.Recorder.Eventf(p.owner, nil, corev1.EventTypeWarning, "NodeLeft", "Delete", "If the tenant has a Node %s, delete it by hand: %.600s", p.machine.Name, err.Error())
		return nil
	}
	p.report.RevisitIn(5 * time.Second)
	return problem.Waiting(clusterv1.DeletingReason, "waiting up to %s for Cluster %s to answer, in case it has a Node %s", tenantTimeout, p.Cluster.Name, p.machine.Name)
}

func (p *pass) removeNode(ctx context.Context) error {
	tenant, err := p.Tenants.Connect(p.Cluster)
	if err != nil {
		return err
	}
	node := &corev1.Node{}
	err = tenant.Live.Get(ctx, client.ObjectKey{Name: p.machine.Name}, node)
	if err == nil && (node.Spec.ProviderID == "" || node.Spec.ProviderID == p.machine.Spec.ProviderID) {
		err = tenant.Delete(ctx, node, client.Preconditions{UID: &node.UID})
	}
	return client.IgnoreNotFound(err)
}
