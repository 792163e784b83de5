package storagebridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/safely"
)

// syncSnapshotClasses returns what the CSI controller is told of them, or nil if this pass does not know.
func (p *pass) syncSnapshotClasses(ctx context.Context, t *tenant, found lookup) (policy []controller.SnapshotClass, _ report.Outcome) {
	if found.err != nil {
		return policy, report.Outcome{Err: found.err}
	}
	none := func(why string) report.Outcome {
		return report.Outcome{Reason: infrav1.ReasonNoSnapshots, Message: why}
	}
	available, err := p.infra.SnapshotClasses().List(ctx, labels.Everything())
	if infracluster.IsUnreadable(err) {
		return policy, none(err.Error())
	} else if err != nil {
		return policy, report.Outcome{Err: err}
	}
	matched := found.Snapshots(available, p.bridge.Status.Classes)
	if len(matched) == 0 {
		return policy, none("no infra VolumeSnapshotClass serves a propagated class") // An empty answer removes nothing.
	}
	for _, class := range matched {
		policy = append(policy, controller.SnapshotClass{InfraClass: class.Name, StorageClasses: class.StorageClasses})
	}

	switch served, err := t.servesSnapshots(ctx); {
	case err != nil:
		return policy, report.Outcome{Err: err}
	case !served:
		return policy, none("the tenant has no snapshot CRDs; install them and snapshot-controller to get snapshot classes")
	}
	taken, err := t.writeSnapshotClasses(ctx, matched)
	if len(taken) > 0 {
		return policy, report.Outcome{
			Reason: infrav1.ReasonPartlyPropagated, Message: "the tenant has its own VolumeSnapshotClass " + strings.Join(taken, ", ") + ", which is left alone",
		}
	}
	return policy, report.Outcome{Err: err, Reason: infrav1.ReasonPropagated}
}

func (t *tenant) servesSnapshots(ctx context.Context) (bool, error) {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	err := t.One(ctx, client.ObjectKey{Name: classes.SnapshotClassCRD}, crd)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && crd.DeletionTimestamp == nil, err
}

// writeSnapshotClasses returns the names that the tenant's own classes hold.
func (t *tenant) writeSnapshotClasses(ctx context.Context, matched []classes.SnapshotClass) ([]string, error) {
	var existing snapshotv1.VolumeSnapshotClassList
	if err := t.All(ctx, &snapshotv1.VolumeSnapshotClass{}, &existing); err != nil {
		return nil, err
	}
	wanted := wantedSnapshotClasses(matched, existing.Items)
	var taken []string
	var errs []error
	for i := range existing.Items {
		live := &existing.Items[i]
		class := wanted[live.Name]
		delete(wanted, live.Name)
		switch {
		case !isOurs(live) && class != nil:
			taken = append(taken, live.Name)
		case !isOurs(live):
		case class == nil:
			errs = append(errs, t.retireSnapshotClass(ctx, live))
		default:
			errs = append(errs, t.updateSnapshotClass(ctx, live, class))
		}
	}
	for _, class := range wanted {
		errs = append(errs, client.IgnoreAlreadyExists(t.Create(ctx, class)))
	}
	slices.Sort(taken)
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("writing the tenant's VolumeSnapshotClasses: %w", err)
	}
	return taken, nil
}

func isOurs(class *snapshotv1.VolumeSnapshotClass) bool {
	r, _ := record.ReadClass(class)
	return r != nil
}

// wantedSnapshotClasses adds a default that names no infra class. All of a tenant's volumes have one driver, and so one
// default, whatever their backend: the CSI controller picks the infra class that fits each.
func wantedSnapshotClasses(matched []classes.SnapshotClass, existing []snapshotv1.VolumeSnapshotClass) map[string]*snapshotv1.VolumeSnapshotClass {
	wanted := map[string]*snapshotv1.VolumeSnapshotClass{}
	add := func(name string, policy snapshotv1.DeletionPolicy, parameters map[string]string) {
		wanted[name] = &snapshotv1.VolumeSnapshotClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Driver: infrav1.CSIDriverName, DeletionPolicy: policy, Parameters: parameters,
		}
		record.Class{}.Write(wanted[name])
	}
	add(classes.Alias, matched[0].DeletionPolicy, nil)
	for _, class := range matched {
		add(class.Name, class.DeletionPolicy, map[string]string{controller.SnapshotClassParameter: class.Name})
	}
	tenantHasDefault := slices.ContainsFunc(existing, func(class snapshotv1.VolumeSnapshotClass) bool {
		return class.Name != classes.Alias && class.Driver == infrav1.CSIDriverName && class.Annotations[classes.SnapshotDefaultMark] == "true"
	})
	wanted[classes.Alias].Annotations[classes.SnapshotDefaultMark] = strconv.FormatBool(!tenantHasDefault)
	return wanted
}

func (t *tenant) updateSnapshotClass(ctx context.Context, live, wanted *snapshotv1.VolumeSnapshotClass) error {
	updated := live.DeepCopy()
	updated.Driver, updated.DeletionPolicy, updated.Parameters = wanted.Driver, wanted.DeletionPolicy, wanted.Parameters
	maps.Copy(updated.Annotations, wanted.Annotations)
	if equality.Semantic.DeepEqual(live, updated) {
		return nil
	}
	return client.IgnoreNotFound(t.Update(ctx, updated))
}

// retireSnapshotClass spares a class that a snapshot's content names, as the sidecar reads the class to refresh its state.
// The VolumeSnapshots would tell too, but they hold a quantity that no schema bounds.
func (t *tenant) retireSnapshotClass(ctx context.Context, class *snapshotv1.VolumeSnapshotClass) error {
	var contents snapshotv1.VolumeSnapshotContentList
	if err := t.All(ctx, &snapshotv1.VolumeSnapshotContent{}, &contents, onlyDeletions); err != nil {
		return err
	}
	if slices.ContainsFunc(contents.Items, func(c snapshotv1.VolumeSnapshotContent) bool {
		return ptr.Deref(c.Spec.VolumeSnapshotClassName, "") == class.Name
	}) {
		return nil
	}
	return safely.Delete(ctx, t, class)
}
