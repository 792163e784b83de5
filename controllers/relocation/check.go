package relocation

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/problem"
)

// podDeleted is enough: a pod that ends in any other way takes its VolumeAttachment along.
var podDeleted = predicate.Funcs{
	CreateFunc: func(event.CreateEvent) bool { return false },
	UpdateFunc: func(event.UpdateEvent) bool { return false },
}

// checkSource waits until the source has stopped using the volume. It comes after checkTarget, so that nobody stops an
// application for a move that cannot happen.
func (p *pass) checkSource(ctx context.Context, m *move) error {
	if p.failover() || m.From == p.selection.Target {
		return nil
	}
	if p.asksSource(m) {
		if err := p.requireUnused(ctx, m); err != nil {
			return err
		}
	}
	for _, user := range p.users[m.Volume] {
		if !user.Ours && user.Mounts {
			return stillMounted(infrav1.ReasonSourceInUse, user, m)
		} else if !user.Ours {
			return problem.Waiting(infrav1.ReasonSourceInUse, "waiting for VM %s to let go of volume %s; to take it out, set spec.mode to Failover", user.VM, m.Volume)
		}
	}
	all, err := p.infra.DataVolumes().List(ctx, labels.Everything())
	if clone := volumes.UnfilledCopy(all, volumes.Source{Volume: m.Volume}); clone != "" {
		return problem.Waiting(infrav1.ReasonSourceInUse, "volume %s has yet to be filled from volume %s; use or delete that clone first", clone, m.Volume)
	}
	return err
}

func (p *pass) requireUnused(ctx context.Context, m *move) error {
	t, err := p.tenantOf(ctx, p.source)
	if err != nil || t.volumes[m.Volume] == nil {
		return err
	}
	pv := t.volumes[m.Volume]
	attachments, err := t.attachments(ctx, pv)
	if err != nil {
		return err
	}
	if ref := pv.Spec.ClaimRef; ref != nil && pv.Status.Phase == corev1.VolumeBound {
		pod, err := t.podUsing(ctx, ref)
		if err != nil {
			return err
		}
		if pod != nil {
			return t.awaitPod(pod)
		}
	}
	if len(attachments) > 0 {
		return problem.Waiting(infrav1.ReasonSourceInUse, "waiting for Cluster %s to detach it from Node %s", p.source.ClusterName, attachments[0].Spec.NodeName)
	}
	return nil
}

// awaitPod polls until the watch shows the pod, which may go before the watch begins.
func (t *tenant) awaitPod(pod *corev1.Pod) error {
	watched, err := t.WatchFor(pod, podDeleted)
	if err != nil {
		return err
	}
	wait := problem.Polled
	if watched {
		wait = problem.Waiting
	}
	return wait(infrav1.ReasonSourceInUse, "Pod %s uses it in Cluster %s; stop the application there", client.ObjectKeyFromObject(pod), t.Cluster.Name)
}

// podUsing returns a pod that has the claim and has not ended, or nil.
func (t *tenant) podUsing(ctx context.Context, claim *corev1.ObjectReference) (*corev1.Pod, error) {
	if _, asked := t.pods[claim.Namespace]; !asked {
		var list corev1.PodList
		if err := t.Live.List(ctx, &list, client.InNamespace(claim.Namespace)); err != nil {
			return nil, fmt.Errorf("reading from Cluster %s: %w", t.Cluster.Name, err)
		}
		t.pods[claim.Namespace] = list.Items
	}
	for _, pod := range t.pods[claim.Namespace] {
		uses := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
		})
		if uses && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			return &pod, nil
		}
	}
	return nil, nil
}

// checkTarget makes sure that the target can use the volume, and changes nothing.
func (p *pass) checkTarget(ctx context.Context, m *move) error {
	t, err := p.targetTenant(ctx)
	if err != nil {
		return err
	}
	if m.objects, err = p.inspectTarget(ctx, t, t.Client, m); err != nil {
		return err
	}
	if err := t.requireReach(ctx, m); err != nil {
		return err
	}
	if m.objects.pv == nil || m.From == p.selection.Target {
		return nil
	}
	// After a failover, the old cluster still has a filesystem mounted whose disk has since been written elsewhere.
	attachments, err := t.attachments(ctx, m.objects.pv)
	for _, attachment := range attachments {
		if attachment.Status.Attached {
			return problem.Waiting(infrav1.ReasonWaitingForTarget, "Node %s of Cluster %s still has it attached from its last stay; stop the pods that use it there",
				attachment.Spec.NodeName, t.Cluster.Name)
		}
	}
	return err
}

func (p *pass) targetTenant(ctx context.Context) (*tenant, error) {
	if err := p.requireTarget(); err != nil {
		return nil, err
	}
	return p.tenantOf(ctx, p.target)
}

func (t *tenant) requireReach(ctx context.Context, m *move) error {
	affinity := m.volume.Tenancy.Volume.NodeAffinity
	if affinity == nil || affinity.Required == nil {
		return nil
	}
	var nodes corev1.NodeList
	if err := t.All(ctx, &corev1.Node{}, &nodes, predicate.LabelChangedPredicate{}); err != nil {
		return err
	}
	for i := range nodes.Items {
		// The error is about terms that cannot be parsed, which match nothing.
		if matches, _ := corev1helpers.MatchNodeSelectorTerms(&nodes.Items[i], affinity.Required); matches {
			return nil
		}
	}
	var needs []string
	for _, term := range affinity.Required.NodeSelectorTerms {
		for _, need := range term.MatchExpressions {
			needs = append(needs, need.Key+"="+strings.Join(need.Values, ","))
		}
	}
	return problem.Stalled(infrav1.ReasonOutOfReach, "no Node of Cluster %s reaches volume %s, which needs %s; add a worker there",
		t.Cluster.Name, m.Volume, strings.Join(needs, " "))
}

// rehearse lets the target's admission, and with it its quota, judge what will be created.
func (p *pass) rehearse(ctx context.Context, m *move) error {
	t := p.target.tenant
	var objects []client.Object
	if m.objects.pv == nil {
		objects = append(objects, m.objects.newVolume(m))
	}
	if m.objects.claim == nil {
		namespace, err := find[corev1.Namespace](ctx, t.Live, "", m.Claim.Namespace)
		switch {
		case err != nil:
			return err
		case namespace == nil:
			objects = append(objects, newNamespace(m))
		default:
			objects = append(objects, p.newClaim(m))
		}
	}
	for _, obj := range objects {
		if err := t.Live.Create(ctx, obj, client.DryRunAll); err != nil {
			return t.refusal(err, obj)
		}
	}
	return nil
}
