package relocation

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/classes"
)

// targetObjects are a volume's place in the target. Either object may be there already: from a step before a crash, from the
// application, or from an earlier stay.
type targetObjects struct {
	pvName string
	pv     *corev1.PersistentVolume
	claim  *corev1.PersistentVolumeClaim
	// class is empty for a claim that asks for none.
	class      string
	expandable bool
}

// inspectTarget refuses a place in the target that is taken or cannot serve the volume.
func (p *pass) inspectTarget(ctx context.Context, t *tenant, reader client.Reader, m *move) (*targetObjects, error) {
	if err := requireRestorable(m); err != nil {
		return nil, err
	}
	o := &targetObjects{pvName: m.Volume}
	if leftover := t.volumes[m.Volume]; leftover != nil {
		o.pvName = leftover.Name
	}
	var err error
	// In this order, a claim that the PersistentVolume refers to cannot be missed.
	if o.pv, err = find[corev1.PersistentVolume](ctx, reader, "", o.pvName); err != nil {
		return nil, err
	}
	if o.claim, err = find[corev1.PersistentVolumeClaim](ctx, reader, m.Claim.Namespace, m.Claim.Name); err != nil {
		return nil, err
	}
	if err := o.requireFree(t, m); err != nil {
		return nil, err
	}
	if err := p.chooseClass(ctx, t, o, m); err != nil {
		return nil, err
	}
	if misfit := o.misfit(m); misfit != "" {
		return nil, problem.Stalled(infrav1.ReasonTargetConflict, "Cluster %s has an unbound claim of this name that asks for %s; delete it", t.Cluster.Name, misfit)
	}
	return o, nil
}

func requireRestorable(m *move) error {
	recorded := m.volume.Tenancy.Volume
	switch {
	case recorded == nil || recorded.Incomplete:
		return problem.Stalled(infrav1.ReasonInvalidRecord,
			"volume %s has no whole record of its PersistentVolume, so the serial, filesystem and zones to restore are unknown", m.Volume)
	case shared(recorded.AccessModes) && !m.volume.Share && (!m.volume.Shared || recorded.VolumeMode != corev1.PersistentVolumeBlock):
		return problem.Stalled(infrav1.ReasonInvalidRecord, "the access modes are %s, and volume %s is no block device made for several nodes; "+
			"correct its PersistentVolume in the source", recorded.AccessModes, m.Volume)
	}
	return nil
}

func shared(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}

func (o *targetObjects) requireFree(t *tenant, m *move) error {
	conflict := func(format string, args ...any) error {
		return problem.Stalled(infrav1.ReasonTargetConflict, "in Cluster "+t.Cluster.Name+", "+format, args...)
	}
	switch pv, claim := o.pv, o.claim; {
	case pv != nil && record.Handle(pv) != m.Volume:
		return conflict("PersistentVolume %s stands for other storage; set its reclaim policy to Retain, which keeps that, and then delete it", pv.Name)
	case pv != nil && pv.Spec.ClaimRef != nil && !refersTo(pv, m.Claim) && !released(pv):
		return conflict("claim %s/%s has this volume already, and deleting that claim could delete the data; "+
			"delete this request, and give that claim's name in spec.volumes of a new one",
			pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name)
	case claim != nil && claim.DeletionTimestamp != nil:
		return problem.Waiting(infrav1.ReasonWaitingForTarget, "waiting for Cluster %s to finish deleting its claim of this name; stop the pods that use it", t.Cluster.Name)
	case claim != nil && claim.Spec.VolumeName != "" && claim.Spec.VolumeName != o.pvName:
		return conflict("a claim of this name is bound to PersistentVolume %s; delete that claim if its data can go, "+
			"or delete this request, and give another name in spec.volumes of a new one", claim.Spec.VolumeName)
	}
	return nil
}

func refersTo(pv *corev1.PersistentVolume, claim infrav1.ClaimReference) bool {
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name
}

func released(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed
}

// reserved is true if the PersistentVolume has the claim, or waits for it.
func (o *targetObjects) reserved(m *move) bool {
	if o.pv == nil || o.pv.DeletionTimestamp != nil || !refersTo(o.pv, m.Claim) {
		return false
	}
	uid := o.pv.Spec.ClaimRef.UID
	return uid == "" || o.claim != nil && uid == o.claim.UID
}

func (o *targetObjects) bound(m *move) bool {
	return o.reserved(m) && o.claim != nil && o.claim.Spec.VolumeName == o.pvName && o.claim.Status.Phase == corev1.ClaimBound
}

// misfit says what keeps the application's own, unbound claim from the volume, if anything does.
func (o *targetObjects) misfit(m *move) string {
	if o.claim == nil || o.claim.Spec.VolumeName != "" {
		return ""
	}
	spec, recorded := o.claim.Spec, m.volume.Tenancy.Volume
	switch {
	case ptr.Deref(spec.StorageClassName, o.class) != o.class:
		return "class " + *spec.StorageClassName + ", and not " + o.class
	case spec.Resources.Requests.Storage().Value() > m.size():
		return spec.Resources.Requests.Storage().String() + ", which is more than the volume has"
	case ptr.Deref(spec.VolumeMode, corev1.PersistentVolumeFilesystem) != recorded.VolumeMode:
		return "another volume mode than " + string(recorded.VolumeMode)
	case slices.ContainsFunc(spec.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(recorded.AccessModes, mode) }):
		return "an access mode that the volume lacks"
	case spec.DataSourceRef != nil:
		return "the contents of " + spec.DataSourceRef.Name
	}
	return ""
}

// chooseClass finds the target's class for the volume's infra class. It keeps the name if it can, because an application
// that applies its claim again may not change that.
func (p *pass) chooseClass(ctx context.Context, t *tenant, o *targetObjects, m *move) error {
	tenancy := m.volume.Tenancy
	wanted := tenancy.Volume.Class
	if tenancy.Claim != nil {
		wanted = ptr.Deref(tenancy.Claim.Class, wanted)
	}
	if o.claim != nil {
		wanted = ptr.Deref(o.claim.Spec.StorageClassName, wanted)
	}
	infraClass, fitting, err := p.fittingClasses(ctx, t, m)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(fitting, func(class storagev1.StorageClass) bool { return class.Name == wanted })
	switch {
	case i < 0 && (wanted == "" || o.bound(m)):
		o.class = wanted
	case len(fitting) == 0:
		return problem.Stalled(infrav1.ReasonNoMatchingClass, "Cluster %s has no class for the infra class %s; let its StorageBridge propagate that",
			t.Cluster.Name, infraClass)
	default:
		class := fitting[max(i, 0)]
		o.class, o.expandable = class.Name, ptr.Deref(class.AllowVolumeExpansion, false)
	}
	return nil
}

// fittingClasses puts the alias last, as it follows the default to other storage.
func (p *pass) fittingClasses(ctx context.Context, t *tenant, m *move) (infraClass string, fitting []storagev1.StorageClass, err error) {
	infraClaim, err := infracluster.OrNil(p.infra.Claims().Confirm(ctx, m.Volume))
	if err != nil {
		return "", nil, err
	}
	if infraClaim == nil {
		return "", nil, problem.Stalled(infrav1.ReasonVolumeGone, "DataVolume %s has no claim in infra namespace %s", m.Volume, p.infra.Namespace())
	}
	infraClass = ptr.Deref(infraClaim.Spec.StorageClassName, m.volume.Class)
	var all storagev1.StorageClassList
	if err := t.All(ctx, &storagev1.StorageClass{}, &all); err != nil {
		return "", nil, err
	}
	for _, class := range all.Items {
		if named := class.Parameters[classes.InfraClassParameter]; class.Provisioner == infrav1.CSIDriverName && (named == infraClass || named == m.volume.Class) {
			fitting = append(fitting, class)
		}
	}
	rank := func(class storagev1.StorageClass) string {
		if class.Name == classes.Alias {
			return "~"
		}
		return class.Name
	}
	slices.SortFunc(fitting, func(a, b storagev1.StorageClass) int { return cmp.Compare(rank(a), rank(b)) })
	return infraClass, fitting, nil
}
