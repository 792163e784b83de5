package migrations

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/mobility"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// remembered is enough for a thousand machines with sixteen volumes each.
const remembered = 1 << 14

// MobilityReader finds the disks and hosts around running VMs.
type MobilityReader struct {
	keys topology.Keys
	// affinities spares a request for each volume in each reconcile. It is keyed by the claim's UID: a claim keeps its
	// volume, and a volume its affinity.
	affinities *lru.Cache
}

// NewMobilityReader returns a reader that many goroutines may use.
func NewMobilityReader(keys topology.Keys) *MobilityReader {
	return &MobilityReader{keys: keys, affinities: lru.New(remembered)}
}

// Mobility is a running VM, as far as the credential shows it.
type Mobility struct {
	mobility.Instance
	// Denied names the permission whose lack hides how far some hot-plugged disk reaches, if any.
	Denied string
}

// Read reads what surrounds a VM that has a VMI.
func (r *MobilityReader) Read(ctx context.Context, infra *infracluster.Access, state vms.State) (Mobility, error) {
	found := Mobility{Instance: mobility.Instance{VMI: state.VMI, Disks: mobility.Disks(state.VMI), Keys: r.keys}}
	// An unreadable record has its own report, and no zones is the cautious answer.
	if placement, _ := record.ReadPlacement(state.VM); placement != nil {
		found.Zones = placement.Zones
	}
	var affinities []*corev1.NodeSelector
	for i := range found.Disks {
		denied, err := r.complete(ctx, infra, &found.Disks[i])
		if err != nil {
			return found, err
		}
		if denied != "" && found.Disks[i].Hotplugged {
			found.Denied = denied
		}
		if affinity := found.Disks[i].Affinity; affinity != nil {
			affinities = append(affinities, affinity)
		}
	}
	// Reading hosts subscribes to them all, which a VM that may run anywhere can do without.
	spec := &state.VMI.Spec
	picky := len(spec.NodeSelector) > 0 || spec.Affinity != nil && spec.Affinity.NodeAffinity != nil
	if !picky && len(affinities) == 0 {
		return found, nil
	}
	hosts, err := vms.ReadHosts(ctx, infra, r.keys)
	found.Hosts = hosts.For(spec, affinities...)
	return found, err
}

// complete adds what a disk's claim and volume tell, and returns the permission that it lacked for that.
func (r *MobilityReader) complete(ctx context.Context, infra *infracluster.Access, disk *mobility.Disk) (denied string, err error) {
	claim, err := infracluster.OrNil(infra.Claims().Get(ctx, disk.Claim))
	if infracluster.IsUnreadable(err) {
		return "list and watch persistentvolumeclaims", nil
	} else if claim == nil {
		return "", err
	}
	disk.Class, disk.AccessModes = storagehelpers.GetPersistentVolumeClaimClass(claim), claim.Spec.AccessModes
	if claim.Spec.VolumeName == "" {
		return "", nil
	}
	if affinity, ok := r.affinities.Get(claim.UID); ok {
		disk.Affinity = affinity.(*corev1.NodeSelector)
		return "", nil
	}
	volume, err := infracluster.OrNil(infra.Volumes().Fetch(ctx, claim.Spec.VolumeName))
	if apierrors.IsForbidden(err) {
		return "get persistentvolumes", nil
	} else if volume == nil {
		return "", err
	}
	disk.Affinity = ptr.Deref(volume.Spec.NodeAffinity, corev1.VolumeNodeAffinity{}).Required
	r.affinities.Add(claim.UID, disk.Affinity)
	return "", nil
}
