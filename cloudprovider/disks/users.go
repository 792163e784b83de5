package disks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
)

// User is a VM that lists a volume anywhere: in its template, its pending requests, its VMI, or a guest that is not fenced.
// A VM that has a shared filesystem mounted is one too.
type User struct {
	VM string
	// Ours is false for a VM of another cluster, or of none.
	Ours bool
	// Ready says that the guest has the disk.
	Ready bool
	// Mounts says that it has a shared filesystem, which nothing can take from a running guest.
	Mounts bool
}

// CachedUsers returns who uses each volume of the namespace, sorted by VM.
func (p *Plugger) CachedUsers(ctx context.Context) (map[string][]User, error) {
	return infracluster.Read(ctx, p.conn, func(infra *infracluster.Access) (map[string][]User, error) { return p.WatchUsers(ctx, infra) })
}

// WatchUsers is CachedUsers for a reconciler, which is woken when any VM changes.
func (p *Plugger) WatchUsers(ctx context.Context, infra *infracluster.Access) (map[string][]User, error) {
	machines, err := allMachines(ctx, infra)
	if err != nil {
		return nil, err
	}
	shares, err := infra.DataVolumes().List(ctx, record.Mounted.AsSelector())
	users := map[string][]User{}
	for _, dv := range shares {
		// Nothing deletes or moves a volume whose records cannot be read.
		vms, _ := mounters(dv, func(name string) machine { return machines[name] })
		for _, name := range vms {
			users[dv.Name] = append(users[dv.Name], User{VM: name, Ours: p.ours(machines[name]), Ready: true, Mounts: true})
		}
	}
	for name, m := range machines {
		for volume, at := range m.presences() {
			users[volume] = append(users[volume], User{VM: name, Ours: p.ours(m), Ready: at.ready()})
		}
	}
	for _, list := range users {
		slices.SortFunc(list, func(a, b User) int { return strings.Compare(a.VM, b.VM) })
	}
	return users, err
}

// WhileDetached calls do, and attaches the volume nowhere meanwhile. It returns ErrInUse if any VM lists the volume.
func (p *Plugger) WhileDetached(ctx context.Context, volume string, do func() error) error {
	unlock, err := p.volumes.Lock(ctx, "volume "+volume)
	if err != nil {
		return err
	}
	defer unlock()
	if err := p.requireFree(ctx, volume, "", false); err != nil {
		return err
	}
	return do()
}

// requireFree returns ErrInUse if any machine but the taker, which may be "", lists the volume. A shared one may be in all of ours.
// It trusts the watch, which has every VM of the namespace, but for this controller's own requests. A tenant may delete hundreds of
// volumes at once, and a listing for each would race with another's hot-plug just the same.
func (p *Plugger) requireFree(ctx context.Context, volume, taker string, shared bool) error {
	// First, as an entry leaves only once the watch has caught up with it.
	unseen := p.unseenFor(volume)
	return p.conn.Await(ctx, func(infra *infracluster.Access) (bool, error) {
		machines, err := allMachines(ctx, infra)
		if err != nil {
			return false, err
		}
		for _, name := range unseen {
			if machines[name], err = live(ctx, infra, name); err != nil {
				return false, err
			}
		}
		for name, m := range machines {
			// To a guest that is not fenced, its VM's next one is a second writer like any other.
			if at := m.presenceOf(volume); !at.listed() || name == taker && !at.unfenced || shared && p.ours(m) {
				continue
			}
			if !p.ours(m) {
				return false, fmt.Errorf("%w: a VM outside this cluster lists %s", ErrInUse, volume)
			}
			return false, cmp.Or(m.requireFenced(volume), fmt.Errorf("%w: VM %s lists %s", ErrInUse, name, volume))
		}
		return true, nil
	})
}

func allMachines(ctx context.Context, infra *infracluster.Access) (map[string]machine, error) {
	vms, err := infra.VMs().List(ctx, labels.Everything())
	if err != nil {
		return nil, err
	}
	vmis, err := infra.VMIs().List(ctx, labels.Everything())
	if err != nil {
		return nil, err
	}
	machines := make(map[string]machine, len(vms))
	for _, vmi := range vmis {
		machines[vmi.Name] = machine{vmi: vmi}
	}
	for _, vm := range vms {
		machines[vm.Name] = newMachine(vm, machines[vm.Name].vmi)
	}
	return machines, nil
}

func (p *Plugger) unseenFor(volume string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var vms []string
	for request := range p.unseen {
		if request.volume == volume {
			vms = append(vms, request.vm)
		}
	}
	return vms
}

func (p *Plugger) setUnseen(volume, vm string, unseen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if unseen {
		p.unseen.Insert(pair{volume, vm})
	} else {
		p.unseen.Delete(pair{volume, vm})
	}
}
