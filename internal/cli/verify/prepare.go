package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/scratch"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/site"
)

// offer is what the infra cluster has to try.
type offer struct {
	volumes.Catalog
	snapshotClasses []*snapshotv1.VolumeSnapshotClass
}

// prepare finds out all that can be known without making anything.
func (r *run) prepare(ctx context.Context, report *Report) ([]*trial, error) {
	// A review of the permissions alone takes some fifty requests.
	ctx, cancel := context.WithTimeout(ctx, 4*site.ReadTimeout)
	defer cancel()
	lacks, err := r.checkPermissions(ctx)
	if err != nil {
		return nil, err
	}
	found, err := r.readOffer(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.readGates(ctx, report); err != nil {
		return nil, err
	}
	selection := classes.Select(r.Bridge, found.Infra, nil)
	chosen, err := r.choose(found.Classes, selection)
	if err != nil {
		return nil, err
	}
	for _, withheld := range selection.Withheld {
		if len(r.Classes) == 0 || slices.Contains(r.Classes, withheld.InfraClass) {
			report.Withheld = append(report.Withheld, withheld)
		}
	}

	trials := make([]*trial, len(chosen))
	for i, class := range chosen {
		if trials[i], err = r.newTrial(i, class, found, selection, lacks); err != nil {
			return nil, err
		}
	}
	if err := trials[0].tenant.RehearseVM(ctx, r.guest(nil)); err != nil {
		return nil, fmt.Errorf("it would refuse the VM: %w", err)
	}
	notes, err := r.otherRuns(ctx)
	report.Notes = append(report.Notes, notes...)
	return trials, err
}

func (r *run) readOffer(ctx context.Context) (found offer, err error) {
	err = r.conn.Await(ctx, func(infra *infracluster.Access) (done bool, err error) {
		if _, err = infra.VMs().List(ctx, labels.Nothing()); err != nil {
			return false, err
		}
		if _, err = infra.DataVolumes().List(ctx, labels.Nothing()); err != nil {
			return false, err
		}
		if found.Catalog, err = volumes.ReadCatalog(ctx, infra, r.Keys); err != nil {
			return false, err
		}
		found.snapshotClasses, err = infra.SnapshotClasses().List(ctx, labels.Everything())
		if r.snapshotsServed = err == nil; errors.Is(err, infracluster.ErrKindNotInstalled) {
			err = nil
		}
		return err == nil, err
	})
	return found, err
}

// readGates looks for the one gate whose absence no step would show, as only the guest can tell.
func (r *run) readGates(ctx context.Context, report *Report) error {
	const gate = infracluster.ExpandDisksGate
	installations, err := r.conn.Installations(ctx)
	if err != nil {
		return err
	}
	if len(installations) == 0 {
		return errors.New("there is no KubeVirt object, so KubeVirt is not deployed")
	}
	kubevirt := &installations[0]
	switch always, known := kubevirt.AlwaysGrowsDisks(); {
	case always, kubevirt.Lists(gate):
	case known:
		r.growthUnseen = final("the claim has grown, but the guest does not see that; " + kubevirt.HowToList(gate))
	default:
		report.Notes = append(report.Notes, "KubeVirt's version does not tell whether guests see a volume grow; before v1.8.2, "+kubevirt.HowToList(gate))
	}
	return nil
}

// choose returns at least one class. One that is named is tried even if it is withheld, which helps to decide on an override.
func (r *run) choose(all []storagev1.StorageClass, selection classes.Selection) ([]storagev1.StorageClass, error) {
	var exist, withheld []string
	for _, class := range all {
		exist = append(exist, class.Name)
	}
	for _, name := range r.Classes {
		if !slices.Contains(exist, name) {
			return nil, fmt.Errorf("there is no StorageClass %q; there are: %s", name, cmp.Or(strings.Join(exist, ", "), "none"))
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(class storagev1.StorageClass) bool {
		if len(r.Classes) > 0 {
			return !slices.Contains(r.Classes, class.Name)
		}
		return propagated(selection, class.Name) == nil
	})
	if len(chosen) > 0 {
		return chosen, nil
	}
	for _, class := range selection.Withheld {
		withheld = append(withheld, fmt.Sprintf("%s (%s)", class.InfraClass, class.Reason))
	}
	return nil, fmt.Errorf("no StorageClass would be propagated; --class tries one that is withheld: %s", cmp.Or(strings.Join(withheld, ", "), "there is none"))
}

func propagated(selection classes.Selection, infraClass string) *infrav1.PropagatedClass {
	if i := slices.IndexFunc(selection.Classes, func(c infrav1.PropagatedClass) bool { return c.InfraClass == infraClass }); i >= 0 {
		return &selection.Classes[i]
	}
	return nil
}

func (r *run) newTrial(index int, class storagev1.StorageClass, found offer, selection classes.Selection, lacks reclaimRights) (*trial, error) {
	tenant, err := scratch.New(r.conn, r.id, fmt.Sprintf("berth-verify-%s-%d", r.id, index+1))
	if err != nil {
		return nil, err
	}
	offered := cmp.Or(propagated(selection, class.Name), &infrav1.PropagatedClass{InfraClass: class.Name, Bus: infrav1.BusSCSI})
	t := &trial{of: r, tenant: tenant, class: class, bus: offered.Bus, canShare: offered.CanShare}
	if ptr.Deref(class.ReclaimPolicy, "") == corev1.PersistentVolumeReclaimRetain {
		t.volumesStay = r.objection("the class has the reclaim policy Retain", lacks.volumes)
	}
	// The first is the one that a tenant's default snapshot class leads to.
	if fitting := found.Snapshots(found.snapshotClasses, []infrav1.PropagatedClass{{InfraClass: class.Name}}); len(fitting) > 0 {
		t.snapshotClass = fitting[0].Name
		if tenant.RetainsSnapshots = fitting[0].DeletionPolicy == snapshotv1.VolumeSnapshotContentRetain; tenant.RetainsSnapshots {
			t.snapshotsStay = r.objection("snapshot class "+t.snapshotClass+" has the deletion policy Retain", lacks.snapshots)
		}
	}
	return t, nil
}

// objection returns why something must not be made that could not be removed, or nil.
func (r *run) objection(policy string, missing []string) error {
	if len(missing) == 0 || r.AllowLeftovers {
		return nil
	}
	return untried(fmt.Sprintf("%s, and the credential may not %s to clean up; use one that may, or add --allow-leftovers",
		policy, strings.Join(missing, "; ")))
}

// otherRuns only tells of them, as nothing shows whether one is still at work.
func (r *run) otherRuns(ctx context.Context) ([]string, error) {
	runs, err := scratch.Runs(ctx, r.conn)
	var notes []string
	for _, id := range slices.Sorted(maps.Keys(runs)) {
		note := fmt.Sprintf("run %s has had objects here since %s; unless it is still running, remove them with: %s",
			id, runs[id].UTC().Format(time.RFC3339), r.removal(id))
		r.say("%s", note)
		notes = append(notes, note)
	}
	return notes, err
}
