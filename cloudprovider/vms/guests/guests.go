// Package guests keeps the record of where a VM's guests ran, and keeps KubeVirt from starting another while the last may
// still write.
package guests

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	"github.com/capi-berth/berth/internal/safely"
)

// heartbeatPoll is how often the cache is asked for a heartbeat, which wakes nobody.
const heartbeatPoll = 5 * time.Second

// Ledger is a VM's record, as the facts now leave it. Without a VM it is empty.
type Ledger struct {
	record.Guests
	// State is shared with the cache.
	vms.State
	// DueIn is how long after the reading time alone may change the record, or zero. A deadline could pass before the caller
	// looks at it, and would then be taken for none.
	DueIn time.Duration

	infra  *infracluster.Access
	wrote  func(before, after metav1.Object)
	stored []record.Guest
}

// Read asks only the caches, as it runs for every machine. A record that cannot be read gives an empty ledger with the error.
// The ledger tells wrote of each of its writes.
func Read(ctx context.Context, infra *infracluster.Access, state vms.State, vouched types.UID, now time.Time, wrote func(before, after metav1.Object)) (_ *Ledger, err error) {
	l := &Ledger{State: state, infra: infra, wrote: wrote}
	if l.VM == nil {
		return l, nil
	}
	if l.Guests, err = record.ReadGuests(l.VM); err != nil {
		return l, problem.Stalled(infrav1.ReasonInvalidRecord, "%v; once no earlier guest of the VM can be running, remove the annotation", err)
	}
	facts := fencing.Facts{Now: now, VMI: l.VMI, Vouched: vouched, Endings: map[types.UID]*kubevirtv1.VirtualMachineInstance{}}
	facts.Claims = func() []string {
		return disks.Claims(l.VM, append(slices.Collect(maps.Values(facts.Endings)), l.VMI)...)
	}
	hosts := fencing.HostsOf(l.VMI)
	for _, guest := range l.All {
		if ending := infra.Ending(guest.Instance); ending != nil && !guest.Fenced() {
			facts.Endings[guest.Instance], hosts = ending, append(hosts, fencing.HostsOf(ending)...)
		}
		for _, boot := range guest.Boots {
			hosts = append(hosts, boot.Host)
		}
	}
	if facts.Hosts, err = readHosts(ctx, infra, hosts); err != nil {
		return nil, err
	}
	l.stored, l.All = l.All, fencing.Advance(l.All, facts)
	if l.Find(func(guest record.Guest) bool { return guest.Doubt == infrav1.ReasonEndUnconfirmed }) != nil {
		l.DueIn = heartbeatPoll
	} else if facts.Hosts == nil && l.VMI != nil {
		l.DueIn = max(0, fencing.SilentAt(l.VMI).Sub(now))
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
	return l.VM == nil || !l.Eventful() && l.RunStrategy == "" && !l.Guarded() && equality.Semantic.DeepEqual(l.All, l.stored)
}

// Guarded is true if the VM has Berth's finalizer.
func (l *Ledger) Guarded() bool {
	return l.VM != nil && controllerutil.ContainsFinalizer(l.VM, infrav1.FencingFinalizer)
}

// Store writes the record, with the run strategy and the finalizer that follow from it. A VM that is leaving keeps its finalizer
// until Release.
func (l *Ledger) Store(ctx context.Context, leaving bool) error {
	if len(l.All) == 0 && !l.Guarded() {
		return nil
	}
	err := l.patch(ctx, func(vm *kubevirtv1.VirtualMachine) {
		l.steer(vm)
		l.Write(vm)
		if endangers := l.Endangers(l.Guests, leaving); endangers && vm.DeletionTimestamp == nil {
			controllerutil.AddFinalizer(vm, infrav1.FencingFinalizer)
		} else if !leaving {
			controllerutil.RemoveFinalizer(vm, infrav1.FencingFinalizer)
		}
	})
	if err == nil && (l.intrudes() || l.obstructs()) {
		return l.infra.Delete(ctx, l.VMI)
	}
	return err
}

// Forget drops the guests before the current one, except those that hold volumes.
func (l *Ledger) Forget(ctx context.Context) error {
	if len(l.All) == 0 {
		return nil
	}
	l.All = slices.DeleteFunc(l.All, func(guest record.Guest) bool { return !guest.Is(l.VMI) && !guest.Holds() })
	return l.patch(ctx, func(vm *kubevirtv1.VirtualMachine) { l.Write(vm) })
}

// Release lets a guarded VM go.
func (l *Ledger) Release(ctx context.Context) error {
	return l.patch(ctx, func(vm *kubevirtv1.VirtualMachine) { controllerutil.RemoveFinalizer(vm, infrav1.FencingFinalizer) })
}

// patch leaves l.VM as written.
func (l *Ledger) patch(ctx context.Context, change func(*kubevirtv1.VirtualMachine)) error {
	vm := l.VM.DeepCopy()
	if err := safely.Patch(ctx, l.infra.Client(), vm, func() { change(vm) }); err != nil {
		return client.IgnoreNotFound(fmt.Errorf("recording the guests of VirtualMachine %s: %w", vm.Name, err))
	}
	l.wrote(l.VM, vm)
	l.VM = vm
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
