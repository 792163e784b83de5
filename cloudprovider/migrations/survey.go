package migrations

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"github.com/capi-berth/berth/cloudprovider"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/mobility"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/topology"
)

// remembered is enough for a thousand machines with sixteen volumes each.
const remembered = 1 << 14

// Surveyor finds the disks and hosts around running VMs.
type Surveyor struct {
	keys topology.Keys
	// affinities spares a request for each volume in each reconcile. It is keyed by the claim's UID: a claim keeps its
	// volume, and a volume its affinity.
	affinities *lru.Cache
}

// NewSurveyor returns a surveyor that many goroutines may use.
func NewSurveyor(keys topology.Keys) *Surveyor {
	return &Surveyor{keys: keys, affinities: lru.New(remembered)}
}

// Survey is a running VM, as far as the credential shows it.
type Survey struct {
	mobility.Instance
	// Denied names the permission whose lack hides how far some hot-plugged disk reaches, if any.
	Denied string
}

// Survey reads what surrounds a VM that has a VMI.
func (s *Surveyor) Survey(ctx context.Context, infra *cloudprovider.Infra, state vms.State) (Survey, error) {
	survey := Survey{Instance: mobility.Instance{VMI: state.VMI, Disks: mobility.Disks(state.VMI), Keys: s.keys}}
	// An unreadable record has its own report, and no zones is the cautious answer.
	if placement, _ := record.ReadPlacement(state.VM); placement != nil {
		survey.Zones = placement.Zones
	}
	for i := range survey.Disks {
		denied, err := s.complete(ctx, infra, &survey.Disks[i])
		if err != nil {
			return survey, err
		}
		if denied != "" && survey.Disks[i].Hotplugged {
			survey.Denied = denied
		}
	}
	// Reading hosts subscribes to them all, which a VM that may run anywhere can do without.
	spec := &state.VMI.Spec
	picky := len(spec.NodeSelector) > 0 || spec.Affinity != nil && spec.Affinity.NodeAffinity != nil
	if !picky && !slices.ContainsFunc(survey.Disks, func(d mobility.Disk) bool { return d.Affinity != nil }) {
		return survey, nil
	}
	var err error
	survey.Hosts, err = vms.ReadHosts(ctx, infra)
	return survey, err
}

// complete adds what a disk's claim and volume tell, and returns the permission that it lacked for that.
func (s *Surveyor) complete(ctx context.Context, infra *cloudprovider.Infra, disk *mobility.Disk) (denied string, err error) {
	claim, err := cloudprovider.OrNil(infra.Claims().Get(ctx, disk.Claim))
	if cloudprovider.IsUnreadable(err) {
		return "list and watch persistentvolumeclaims", nil
	} else if claim == nil {
		return "", err
	}
	disk.Class, disk.AccessModes = storagehelpers.GetPersistentVolumeClaimClass(claim), claim.Spec.AccessModes
	if claim.Spec.VolumeName == "" {
		return "", nil
	}
	if affinity, ok := s.affinities.Get(claim.UID); ok {
		disk.Affinity = affinity.(*corev1.NodeSelector)
		return "", nil
	}
	volume, err := cloudprovider.OrNil(infra.Volumes().Fetch(ctx, claim.Spec.VolumeName))
	if apierrors.IsForbidden(err) {
		return "get persistentvolumes", nil
	} else if volume == nil {
		return "", err
	}
	disk.Affinity = ptr.Deref(volume.Spec.NodeAffinity, corev1.VolumeNodeAffinity{}).Required
	s.affinities.Add(claim.UID, disk.Affinity)
	return "", nil
}
