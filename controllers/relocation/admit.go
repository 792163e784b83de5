package relocation

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/usage"
)

// admit has the last word before the handover. It asks the API server, as the watches lag and show only machines' VMs.
func (p *pass) admit(ctx context.Context, pending []*move) error {
	listing, err := volumes.List(ctx, p.infra.Connection)
	if err != nil {
		return err
	}
	arriving := slices.DeleteFunc(slices.Clone(pending), func(m *move) bool { return m.From == p.selection.Target })
	for _, m := range arriving {
		if rule := classes.Exclusion(p.target.bridge.Spec.Include, p.target.bridge.Spec.Exclude, m.volume.Class); rule != "" {
			return problem.Stalled(infrav1.ReasonNoMatchingClass, "Cluster %s may not have the infra class %s, as its StorageBridge's %s", p.target.ClusterName, m.volume.Class, rule)
		}
		if m.volume.Share && p.target.bridge.Spec.SharedFilesystems == nil {
			return problem.Stalled(infrav1.ReasonNoMatchingClass, "volume %s is a shared filesystem; set spec.sharedFilesystems on the StorageBridge of Cluster %s", m.Volume, p.target.ClusterName)
		}
		if vm := p.outsider(listing.Users, m); vm != "" && !p.failover() {
			return problem.Polled(infrav1.ReasonSourceInUse, "waiting for VM %s to let go of volume %s", vm, m.Volume)
		}
	}
	return p.countAgainstLimits(ctx, listing, arriving)
}

// outsider returns a VM that lists the volume and is not the target's, or "".
func (p *pass) outsider(listed disks.Users, m *move) string {
	for _, name := range listed.ByClaim[client.ObjectKey{Namespace: p.infra.Namespace(), Name: m.Volume}] {
		if slices.ContainsFunc(listed.Machines, func(vm metav1.Object) bool { return vm.GetName() == name && !p.targetOwner().OwnsVM(vm) }) {
			return name
		}
	}
	return ""
}

func (p *pass) targetOwner() volumes.Owner {
	return volumes.Owner{ClusterID: p.selection.Target, ClusterName: string(p.request.Spec.TargetCluster), ClusterNamespace: p.request.Namespace}
}

// countAgainstLimits makes sure that the target has room. The target's CSI controller may be making a volume meanwhile. Each
// side writes its claim and then looks again, so at least one sees the other and steps back.
func (p *pass) countAgainstLimits(ctx context.Context, listing *volumes.Listing, arriving []*move) error {
	limits := p.target.bridge.Spec.Limits
	if usage.Unlimited(limits) {
		return nil
	}
	wanted := usage.Usage{}
	for _, m := range arriving {
		wanted.Add(m.volume.Class, usage.Amount{Bytes: max(m.volume.Size, m.volume.Reserved), Volumes: 1})
	}
	fits := func(listing *volumes.Listing) error {
		others := slices.DeleteFunc(slices.Clone(listing.Items), func(item *volumes.Item) bool {
			return !item.Snapshot && slices.ContainsFunc(arriving, func(m *move) bool { return m.Volume == item.GetName() })
		})
		if err := p.target.Usage(others).Admit(limits, wanted); err != nil {
			return problem.Unwatched(infrav1.ReasonOverLimit, "Cluster %s has no room: %v", p.target.ClusterName, err)
		}
		return nil
	}
	err := fits(listing)
	if err == nil {
		err = p.markFor(ctx, arriving, p.selection.Target)
	}
	if err == nil {
		listing, err = volumes.List(ctx, p.infra.Connection)
	}
	if err == nil {
		err = fits(listing)
	}
	if problem.As(err) != nil {
		return cmp.Or(p.markFor(ctx, arriving, ""), err)
	}
	return err
}

func (p *pass) markFor(ctx context.Context, arriving []*move, target string) error {
	for _, m := range arriving {
		m.volume.Tenancy.Move.To = target
		if err := p.record(ctx, m); err != nil {
			return err
		}
	}
	return nil
}
