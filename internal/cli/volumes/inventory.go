// Package volumes is `berth volumes`: every bridged volume and snapshot, and the deletion of those that no tenant has.
package volumes

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reclaim"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// State tells who wants a volume or a snapshot.
type State string

// The values of State.
const (
	// InUse is also the state of whatever is too new to tell.
	InUse State = "in use"
	// Released says that the tenant has the PersistentVolume, and no claim on it.
	Released State = "released"
	// Retained says that no tenant has it, and that it was kept on purpose.
	Retained State = "retained"
	// Orphaned says that no tenant has it, and that it was kept for want of a policy.
	Orphaned State = "orphaned"
)

// Entry is one volume or snapshot.
type Entry struct {
	Name           string `json:"name"`
	InfraNamespace string `json:"infraNamespace"`
	Infra          string `json:"infra"`
	// Cluster and Claim are namespace/name, or empty if they were never recorded.
	Cluster    string `json:"cluster"`
	ClusterID  string `json:"clusterID"`
	Claim      string `json:"claim"`
	Class      string `json:"class"`
	InfraClass string `json:"infraClass"`
	// Source is the volume of a snapshot, or what a copy has yet to be filled from.
	Source string                               `json:"source,omitempty"`
	Size   int64                                `json:"size"`
	Zones  []string                             `json:"zones"`
	Policy corev1.PersistentVolumeReclaimPolicy `json:"policy"`
	State  State                                `json:"state"`
	// Reason explains a state that is not the usual one.
	Reason string   `json:"reason,omitempty"`
	VMs    []string `json:"vms"`

	item  *volumes.Item
	place *place
	// presumed says that the state rests on not finding the cluster, which may only be somewhere else.
	presumed bool
}

// Inventory is everything that was found.
type Inventory struct {
	Volumes   []*Entry `json:"volumes"`
	Snapshots []*Entry `json:"snapshots"`
	// Unread tells of each place that could not be read.
	Unread []string `json:"unread,omitempty"`
}

// place is one or all namespaces of an infra cluster.
type place struct {
	conn    *infracluster.Connection
	listing *volumes.Listing
	// withVMs holds the IDs of the clusters that have a VM here.
	withVMs sets.Set[string]
}

// add enters a place's items. clusters holds the IDs of the Clusters that were found.
func (inv *Inventory) add(p *place, clusters sets.Set[string]) {
	p.withVMs = sets.New[string]()
	for _, machine := range p.listing.Machines {
		p.withVMs.Insert(machine.GetLabels()[infrav1.ClusterID])
	}
	for _, item := range p.listing.Items {
		if item.ClusterID() == "" {
			continue
		}
		e := describe(p, item)
		e.judge(clusters.Has(e.ClusterID) || p.withVMs.Has(e.ClusterID))
		if item.Snapshot {
			inv.Snapshots = append(inv.Snapshots, e)
		} else {
			inv.Volumes = append(inv.Volumes, e)
		}
	}
}

// tidy sorts, and drops what two credentials both showed.
func (inv *Inventory) tidy() {
	for _, entries := range []*[]*Entry{&inv.Volumes, &inv.Snapshots} {
		slices.SortStableFunc(*entries, func(a, b *Entry) int {
			return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Name, b.Name), cmp.Compare(a.item.GetUID(), b.item.GetUID()))
		})
		*entries = slices.CompactFunc(*entries, func(a, b *Entry) bool { return a.item.GetUID() == b.item.GetUID() })
	}
}

func describe(p *place, item *volumes.Item) *Entry {
	config, _ := p.conn.Config()
	t := ptr.Deref(item.Tenancy, record.Tenancy{})
	e := &Entry{
		Name: item.GetName(), InfraNamespace: item.GetNamespace(), Infra: config.Host, ClusterID: item.ClusterID(), InfraClass: item.Class,
		Source: item.Source(), Size: item.Made.Size, Policy: t.Policy,
		Zones: append([]string{}, item.Made.Zones...), VMs: append([]string{}, p.listing.VMs(item)...), item: item, place: p,
	}
	if t.Cluster.Name != "" {
		e.Cluster = t.Cluster.Namespace + "/" + t.Cluster.Name
	}
	if t.Claim != nil {
		e.Claim = t.Claim.Namespace + "/" + t.Claim.Name
	}
	if t.Volume != nil {
		e.Class, e.Size = t.Volume.Class, max(e.Size, t.Volume.Size)
		if len(e.Zones) == 0 {
			e.Zones = append(e.Zones, topology.Hosts{}.Volume(&corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: t.Volume.NodeAffinity}}).Zones()...)
		}
	}
	return e
}

var keptReasons = map[record.Kept]string{
	record.KeptByPolicy:  "its policy was Retain",
	record.KeptByBridge:  "the StorageBridge kept everything",
	record.KeptAsSource:  "a snapshot or a copy needed it",
	record.KeptAsUnknown: "its policy was not known",
	record.KeptInUse:     "a VM outside the cluster listed it",
}

func (e *Entry) judge(clusterExists bool) {
	t := ptr.Deref(e.item.Tenancy, record.Tenancy{})
	unwanted := Orphaned
	if reclaim.Retained(t) {
		unwanted = Retained
	}
	switch {
	case len(e.VMs) > 0:
		e.State = InUse
	case e.item.Unreadable != nil:
		e.State, e.Reason = InUse, e.item.Unreadable.Error()
	case t.Move != nil && clusterExists:
		e.State, e.Reason = InUse, "VolumeRelocation "+t.Move.Request+" is moving it"
	case t.Move != nil:
		e.State, e.Reason, e.presumed = unwanted, "its cluster was not found, and VolumeRelocation "+t.Move.Request+" may be rescuing it", true
	case t.Kept != "":
		e.State, e.Reason = unwanted, "when its cluster was deleted, "+cmp.Or(keptReasons[t.Kept], string(t.Kept))
	case !clusterExists:
		e.State, e.Reason, e.presumed = unwanted, "its cluster was not found, and nobody saw it being deleted", true
	case t.Use == record.UseBound:
		e.State = InUse
	case t.Use == record.UseReleased:
		e.State = Released
	case e.item.Tenancy == nil, t.Policy == "" && time.Since(e.item.GetCreationTimestamp().Time) < reclaim.NewFor:
		e.State, e.Reason = InUse, "it is not recorded yet"
	default:
		e.State, e.Reason = unwanted, "the tenant has no object for it"
	}
}
