// Package guests keeps the record of where a VM's guests ran, and keeps KubeVirt from starting another while the last may
// still write.
package guests

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/fencing"
)

// heartbeatPoll is how often the cache is asked for a heartbeat, which wakes nobody.
const heartbeatPoll = 5 * time.Second

// Ledger is a VM's record, as the facts now leave it. Without a VM it is empty.
type Ledger struct {
	record.Guests
	// State is shared with the cache.
	vms.State
	// Due is when time alone may change the record, or zero.
	Due time.Time

	stored record.Guests
	claims []string
}

// Read asks only the caches, as it runs for every machine. A record that cannot be read gives an empty ledger with the error.
func Read(ctx context.Context, infra *infracluster.Access, state vms.State, vouched types.UID, now time.Time) (*Ledger, error) {
	l := &Ledger{State: state}
	if l.VM == nil {
		return l, nil
	}
	var err error
	if l.stored, err = record.ReadGuests(l.VM); err != nil {
		return l, problem.Stalled(infrav1.ReasonInvalidRecord, "%v; once no earlier guest of the VM can be running, remove the annotation", err)
	}
	facts := fencing.Facts{Now: now, VMI: l.VMI, Vouched: vouched, Claims: disks.Claims(l.VM, l.VMI), Endings: map[types.UID]*kubevirtv1.VirtualMachineInstance{}}
	hosts := fencing.HostsOf(l.VMI)
	for _, guest := range l.stored.All {
		if ending := infra.Ending(guest.Instance); ending != nil && !guest.Fenced() {
			facts.Endings[guest.Instance], facts.Claims = ending, append(facts.Claims, disks.Claims(nil, ending)...)
			hosts = append(hosts, fencing.HostsOf(ending)...)
		}
		for _, boot := range guest.Boots {
			hosts = append(hosts, boot.Host)
		}
	}
	if facts.Hosts, err = readHosts(ctx, infra, hosts); err != nil {
		return nil, err
	}
	l.Guests, l.claims = l.stored, facts.Claims
	l.All = fencing.Advance(l.stored.All, facts)
	if l.Find(func(guest record.Guest) bool { return guest.Doubt == infrav1.ReasonEndUnconfirmed }) != nil {
		l.Due = now.Add(heartbeatPoll)
	} else if facts.Hosts == nil && l.VMI != nil {
		l.Due = fencing.SilentAt(l.VMI)
	}
	return l, nil
}

// readHosts returns nil if the credential may not read them.
func readHosts(ctx context.Context, infra *infracluster.Access, names []string) (map[string]fencing.Host, error) {
	hosts := map[string]fencing.Host{}
	for _, name := range names {
		node, err := infracluster.OrNil(infra.Hosts().Peek(ctx, name))
		if infracluster.IsUnreadable(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		hosts[name] = fencing.Host{Node: node, Tainted: infra.LastOutOfService(name, node)}
	}
	return hosts, nil
}

// Eventful is true if some guest is doubted or fenced.
func (l *Ledger) Eventful() bool {
	return l.Find(func(guest record.Guest) bool { return guest.Doubted() || guest.Fenced() }) != nil
}

// Settled is true if the VM has no more than the one guest that its record already tells of.
func (l *Ledger) Settled() bool {
	return l.VM == nil || !l.Eventful() && l.RunStrategy == "" && !l.Guarded() && equality.Semantic.DeepEqual(l.All, l.stored.All)
}

// Guarded is true if the VM has Berth's finalizer.
func (l *Ledger) Guarded() bool {
	return l.VM != nil && controllerutil.ContainsFinalizer(l.VM, infrav1.FencingFinalizer)
}

// Forget drops the guests before the current one, except those that hold volumes.
func (l *Ledger) Forget() {
	l.All = slices.DeleteFunc(l.All, func(guest record.Guest) bool { return !guest.Is(l.VMI) && !guest.Holds() })
}

// Endangers is true if the VM's deletion could free a volume that a guest still writes to.
func (l *Ledger) Endangers(leaving bool) bool {
	return l.Find(func(guest record.Guest) bool {
		return l.Outlive(guest.Volumes) || leaving && !guest.Fenced() && l.Outlive(l.claims)
	}) != nil
}

// Store writes the record, with the run strategy and the finalizer that follow from it, and leaves l.VM as written.
func (l *Ledger) Store(ctx context.Context, infra *infracluster.Access, guard bool) error {
	if l.VM == nil || len(l.All) == 0 && len(l.stored.All) == 0 && !l.Guarded() {
		return nil
	}
	vm := l.VM.DeepCopy()
	l.steer(vm)
	if l.Write(vm); !guard {
		controllerutil.RemoveFinalizer(vm, infrav1.FencingFinalizer)
	} else if vm.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(vm, infrav1.FencingFinalizer)
	}
	if !equality.Semantic.DeepEqual(vm, l.VM) {
		if err := infra.Client().Patch(ctx, vm, client.MergeFromWithOptions(l.VM, client.MergeFromWithOptimisticLock{})); err != nil {
			return client.IgnoreNotFound(fmt.Errorf("recording the guests of VirtualMachine %s: %w", vm.Name, err))
		}
		l.VM, l.stored = vm, l.Guests
		l.stored.All = slices.Clone(l.All)
	}
	if l.intrudes() || l.obstructs() {
		return infra.Delete(ctx, l.VMI)
	}
	return nil
}

// steer keeps KubeVirt from replacing a VMI whose guest may still write, as the next one would get the same volumes.
func (l *Ledger) steer(vm *kubevirtv1.VirtualMachine) {
	strategy, _ := vm.RunStrategy()
	set := func(to kubevirtv1.VirtualMachineRunStrategy) { vm.Spec.Running, vm.Spec.RunStrategy = nil, &to }
	switch holds := l.Find(record.Guest.Holds) != nil; {
	case holds && (strategy == kubevirtv1.RunStrategyAlways || strategy == kubevirtv1.RunStrategyRerunOnFailure):
		l.RunStrategy = strategy
		set(kubevirtv1.RunStrategyManual)
	case !holds && l.RunStrategy != "":
		if strategy == kubevirtv1.RunStrategyManual {
			set(l.RunStrategy)
		}
		l.RunStrategy = ""
	case strategy == kubevirtv1.RunStrategyOnce && l.blocksRequests():
		set(kubevirtv1.RunStrategyHalted) // It has had its run, and would get another if its VMI were deleted.
	}
}

// intrudes is true of a VMI that is about to start on volumes that an earlier guest holds.
func (l *Ledger) intrudes() bool {
	return l.VMI != nil && !l.VMI.IsRunning() && !l.VMI.IsFinal() &&
		l.Find(func(guest record.Guest) bool { return guest.Holds() && !guest.Is(l.VMI) }) != nil
}

// obstructs is true of a VMI that blocks requests, and that KubeVirt would keep.
func (l *Ledger) obstructs() bool {
	strategy, _ := l.VM.RunStrategy()
	return strategy == kubevirtv1.RunStrategyManual && l.blocksRequests()
}

// blocksRequests is true while a detach waits for a fenced guest's VMI to go: until then KubeVirt acts on no volume request.
func (l *Ledger) blocksRequests() bool {
	guest := l.Of(l.VMI)
	return guest != nil && guest.Fenced() && l.VMI.IsFinal() && len(l.VM.Status.VolumeRequests) > 0
}
