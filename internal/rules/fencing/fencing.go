// Package fencing decides whether a guest may still write. Only proof says that it cannot: time, a host that is not Ready and
// a missing VMI do not, as QEMU goes on writing to shared storage on a host that is merely cut off.
package fencing

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

type instance = kubevirtv1.VirtualMachineInstance

// Facts are what is known of one VM now.
type Facts struct {
	Now time.Time
	// VMI may be nil.
	VMI *instance
	// Endings has the first final version of each VMI whose end was seen.
	Endings map[types.UID]*instance
	// Hosts is nil if they cannot be read.
	Hosts map[string]Host
	// Claims returns those that the VM or any of these VMIs lists. It is asked only about a doubted guest.
	Claims func() []string
	// Vouched is the VMI that the operator says is fenced.
	Vouched types.UID
}

// Host is one of the infra cluster's Nodes.
type Host struct {
	// Node is nil if it was deleted.
	Node *corev1.Node
	// Tainted is when it was last seen with the out-of-service taint.
	Tainted time.Time
}

// Advance returns the guests as the facts leave them. It changes none of its arguments.
func Advance(known []record.Guest, f Facts) []record.Guest {
	guests := record.Guests{All: slices.Clone(known)}
	if f.VMI != nil && f.VMI.Status.NodeName != "" && guests.Of(f.VMI) == nil {
		guests.All = append(guests.All, record.Guest{Instance: f.VMI.UID})
	}
	var next []record.Guest
	for _, guest := range guests.All {
		// One proof is enough to act on, and a crash loop would add one at each start.
		if guest = f.judge(guest); guest.Fenced() {
			next = slices.DeleteFunc(next, record.Guest.Fenced)
		}
		next = append(next, guest)
	}
	return next
}

func (f Facts) judge(guest record.Guest) record.Guest {
	live := guest.Is(f.VMI) && !f.VMI.IsFinal()
	vmi := f.Endings[guest.Instance]
	if vmi == nil && guest.Is(f.VMI) {
		vmi = f.VMI
	}
	switch troubled := guest.Doubted() || guest.Fenced(); {
	case live && f.answers(vmi) && (!troubled || isReady(vmi)):
		// This also withdraws a proof that the guest has belied.
		return record.Guest{Instance: guest.Instance, Boots: f.currentBoots(guest, vmi)}
	case guest.Fenced():
		return guest
	}

	guest.Boots = f.boots(guest, vmi)
	doubt := ""
	for i := range guest.Boots {
		boot := &guest.Boots[i]
		if boot.Proof == "" {
			f.prove(boot, vmi, live)
		}
		if boot.Proof == "" && doubt == "" {
			doubt = f.doubt(boot.Host)
		}
	}
	switch {
	case doubt != "" && live && f.answers(vmi):
		return record.Guest{Instance: guest.Instance, Boots: f.currentBoots(guest, vmi)}
	case doubt != "" && f.Vouched != guest.Instance:
		guest.Doubt, guest.Volumes = doubt, sets.List(sets.New(guest.Volumes...).Insert(f.Claims()...))
		return guest
	}
	for i := range guest.Boots {
		if guest.Boots[i].Proof == "" {
			guest.Boots[i].Proof = infrav1.ReasonVouchedFor
		}
	}
	return record.Guest{Instance: guest.Instance, Boots: guest.Boots, Ended: new(metav1.NewTime(f.Now).Rfc3339Copy())}
}

// HostsOf returns where a VMI's guest may be running.
func HostsOf(vmi *instance) []string {
	if vmi == nil || vmi.Status.NodeName == "" {
		return nil
	}
	hosts := []string{vmi.Status.NodeName}
	if m := vmi.Status.MigrationState; m != nil && m.StartTimestamp != nil && m.EndTimestamp == nil && !m.Completed && !m.Failed && m.TargetNode != "" {
		hosts = append(hosts, m.TargetNode)
	}
	return slices.Compact(hosts)
}

// boots returns a copy of the guest's, brought up to date with the last that is known of its VMI.
func (f Facts) boots(guest record.Guest, vmi *instance) []record.Boot {
	hosts := HostsOf(vmi)
	boots := slices.DeleteFunc(slices.Clone(guest.Boots), func(boot record.Boot) bool {
		return len(hosts) > 0 && !slices.Contains(hosts, boot.Host) && !endedOnTheWay(vmi, boot.Host)
	})
	for _, host := range hosts {
		if !slices.ContainsFunc(boots, func(boot record.Boot) bool { return boot.Host == host }) {
			boots = append(boots, record.Boot{Host: host, ID: f.Hosts[host].bootID(), Since: metav1.NewMicroTime(f.Now.Truncate(time.Microsecond))})
		}
	}
	return boots
}

// endedOnTheWay is true of a migration's target that may have taken the guest over without a word.
func endedOnTheWay(vmi *instance, host string) bool {
	return vmi.IsFinal() && vmi.Status.MigrationState != nil && vmi.Status.MigrationState.TargetNode == host
}

// currentBoots are those of a guest that is in reach. It takes each host's boot afresh: the first look may have been stale,
// and a host that has rebooted reports the guest's end itself.
func (f Facts) currentBoots(guest record.Guest, vmi *instance) []record.Boot {
	boots := f.boots(guest, vmi)
	for i, boot := range boots {
		boots[i] = record.Boot{Host: boot.Host, ID: f.Hosts[boot.Host].bootID(), Since: boot.Since}
	}
	return boots
}
