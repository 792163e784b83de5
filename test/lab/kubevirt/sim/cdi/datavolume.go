// Package cdi imitates the Containerized Data Importer: DataVolumes, StorageProfiles and the CDIConfig.
package cdi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// ReasonExceededQuota is the reason of the Bound condition while a quota keeps the claim from being created.
const ReasonExceededQuota = "ErrExceededQuota"

// AllowAdoption lets a DataVolume take over an existing claim of its name.
const AllowAdoption = "cdi.kubevirt.io/allowClaimAdoption"

const (
	usePopulator       = "cdi.kubevirt.io/storage.usePopulator"
	externalPopulation = "cdi.kubevirt.io/externalPopulation"
	bindImmediately    = "cdi.kubevirt.io/storage.bind.immediate.requested"
	createdFor         = "cdi.kubevirt.io/createdForDataVolume"
)

// Controller is CDI.
type Controller struct {
	Client client.Client
	Events record.EventRecorder
	// Driver makes the volume for the claim itself, where CDI would have it made for a stand-in and then hand it over.
	Driver *storage.Driver
}

// Setup adds CDI's controllers to the manager.
func (c *Controller) Setup(mgr manager.Manager) error {
	sameName := &handler.EnqueueRequestForObject{}
	return errors.Join(
		loop.New(mgr, "datavolume", &cdiv1.DataVolume{}).
			Watches(&corev1.PersistentVolumeClaim{}, loop.Named(servedBy)).
			Complete(loop.Each(c.Client, c.reconcile)),
		loop.New(mgr, "storageprofile", &cdiv1.StorageProfile{}).
			Watches(&storagev1.StorageClass{}, sameName).
			Complete(reconcile.Func(c.reconcileProfile)),
		loop.New(mgr, "cdiconfig", &cdiv1.CDIConfig{}).
			Watches(&storagev1.StorageClass{}, loop.All(c.Client, &cdiv1.CDIConfigList{})).
			Complete(loop.Each(c.Client, c.reconcileConfig)),
	)
}

func (c *Controller) reconcile(ctx context.Context, dv *cdiv1.DataVolume) error {
	claim, err := loop.Find[corev1.PersistentVolumeClaim](ctx, c.Client, dv.Namespace, dv.Name)
	if err != nil || dv.DeletionTimestamp != nil || claim != nil && claim.DeletionTimestamp != nil {
		return err
	}
	if claim == nil || claim.Status.Phase == corev1.ClaimPending {
		if err := c.resolveSource(ctx, dv); err != nil {
			return err
		}
	}
	before := dv.DeepCopy()
	if claim == nil {
		err = c.createClaim(ctx, dv)
	} else if err = c.adopt(ctx, dv, claim); err == nil {
		err = c.populate(ctx, dv, claim)
	}
	return errors.Join(err, loop.SaveStatus(ctx, c.Client, before, dv))
}

func (c *Controller) createClaim(ctx context.Context, dv *cdiv1.DataVolume) error {
	// The cache may still show a DataVolume whose claim the garbage collector has already taken.
	if dv.Status.ClaimName != "" {
		live, err := loop.Find[cdiv1.DataVolume](ctx, c.Driver.Live, dv.Namespace, dv.Name)
		if live == nil || live.UID != dv.UID || live.DeletionTimestamp != nil {
			return err
		}
	}
	claim, err := c.renderClaim(ctx, dv)
	if err != nil {
		c.refuse(dv, cdiv1.PhaseUnset, "ErrClaimNotValid", err)
		return err
	}
	err = loop.Create(ctx, c.Client, claim)
	if overQuota(err) {
		c.refuse(dv, cdiv1.Pending, ReasonExceededQuota, err)
	}
	return err
}

func overQuota(err error) bool { return err != nil && strings.Contains(err.Error(), "exceeded quota:") }

func (c *Controller) refuse(dv *cdiv1.DataVolume, phase cdiv1.DataVolumePhase, reason string, cause error) {
	c.Events.Event(dv, corev1.EventTypeWarning, reason, cause.Error())
	dv.Status.Phase = phase
	setCondition(dv, cdiv1.DataVolumeBound, false, reason, cause.Error())
	setCondition(dv, cdiv1.DataVolumeReady, false, reason, cause.Error())
	setCondition(dv, cdiv1.DataVolumeRunning, false, "", "")
}

func (c *Controller) adopt(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) error {
	if metav1.IsControlledBy(claim, dv) {
		return nil
	}
	if dv.Annotations[AllowAdoption] != "true" || metav1.GetControllerOf(claim) != nil {
		err := fmt.Errorf("claim %q already exists and is not managed by DataVolume", claim.Name)
		c.Events.Event(dv, corev1.EventTypeWarning, "ErrResourceExists", err.Error())
		return err
	}
	before := claim.DeepCopy()
	claim.OwnerReferences = append(claim.OwnerReferences, ownerRef(dv))
	return loop.Save(ctx, c.Client, before, claim)
}

// populate moves a DataVolume that has its claim towards Succeeded.
func (c *Controller) populate(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) error {
	var err error
	adopted := claim.Annotations[createdFor] != string(dv.UID)
	switch {
	case claim.Status.Phase == corev1.ClaimLost:
		dv.Status.Phase = cdiv1.Failed
	case adopted:
		dv.Status.Phase = cdiv1.Succeeded
	case claim.Annotations[externalPopulation] != "":
		dv.Status.Phase, err = c.awaitProvisioner(ctx, claim)
	case claim.Status.Phase == corev1.ClaimBound:
		if err = errors.Join(c.sizeImage(ctx, dv, claim), c.dismissStandIns(ctx, claim)); err == nil {
			dv.Status.Phase = imported(dv)
		}
	default:
		dv.Status.Phase, err = c.awaitVolume(ctx, dv, claim)
	}
	report(dv, claim, err)
	return err
}

// sizeImage does the importer's part on a filesystem. A copy keeps the size of its source's image.
func (c *Controller) sizeImage(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) error {
	if dv.Status.Phase == cdiv1.Succeeded || *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock || dv.Spec.SourceRef != nil || cloneSource(dv.Spec.Source) != nil {
		return nil
	}
	overhead, err := OverheadShare(ctx, c.Client, &claim.Spec)
	if err != nil {
		return err
	}
	return c.Driver.GrowImage(claim, int64(float64(storage.Room(claim))/(1+overhead)))
}

func imported(dv *cdiv1.DataVolume) cdiv1.DataVolumePhase {
	switch {
	case importFailure(dv.Spec.Source) != "":
		return cdiv1.ImportInProgress // The importer is restarted for ever.
	case dv.Spec.Source != nil && dv.Spec.Source.Upload != nil:
		return cdiv1.UploadReady
	}
	return cdiv1.Succeeded
}

// awaitProvisioner gives the phase of a DataVolume whose claim has a data source of its own. With a CSI driver, CDI calls
// it Succeeded as soon as that driver has been asked. Without one, it never does.
func (c *Controller) awaitProvisioner(ctx context.Context, claim *corev1.PersistentVolumeClaim) (cdiv1.DataVolumePhase, error) {
	waits, err := c.waitsForConsumer(ctx, claim)
	byCSI, bound := claim.Annotations[usePopulator] == "true", claim.Status.Phase == corev1.ClaimBound
	switch {
	case err != nil:
		return cdiv1.Pending, err
	case byCSI && waits && !bound && claim.Annotations[storage.SelectedNode] == "":
		return cdiv1.PendingPopulation, nil
	case byCSI:
		return cdiv1.Succeeded, nil
	case bound:
		return cdiv1.PVCBound, nil
	case waits:
		return cdiv1.WaitForFirstConsumer, nil
	}
	return cdiv1.Pending, nil
}

func (c *Controller) waitsForConsumer(ctx context.Context, claim *corev1.PersistentVolumeClaim) (bool, error) {
	class, err := c.findClass(ctx, claim.Spec.StorageClassName)
	return storage.BindsLate(class) && !metav1.HasAnnotation(claim.ObjectMeta, bindImmediately), err
}

func (c *Controller) awaitVolume(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) (cdiv1.DataVolumePhase, error) {
	waits, err := c.waitsForConsumer(ctx, claim)
	switch populated := claim.Spec.DataSourceRef != nil; {
	case err != nil:
		return dv.Status.Phase, err
	case populated && waits && claim.Annotations[storage.SelectedNode] == "":
		return cdiv1.PendingPopulation, nil
	case populated:
		return c.runPopulator(ctx, dv, claim)
	case waits:
		return cdiv1.WaitForFirstConsumer, nil
	case metav1.HasAnnotation(claim.ObjectMeta, bindImmediately):
		return cdiv1.Pending, c.provision(ctx, claim, claim, nil)
	}
	return cdiv1.Pending, nil
}

func report(dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim, failure error) {
	dv.Status.ClaimName, dv.Status.Progress = claim.Name, "N/A"
	bound := fmt.Sprintf("PVC %s %s", claim.Name, claim.Status.Phase)
	if errors.Is(failure, storage.ErrProvisioning) {
		bound = fmt.Sprintf("target %s and [%s] : %v", bound, primeName(claim), failure)
	}
	setCondition(dv, cdiv1.DataVolumeBound, claim.Status.Phase == corev1.ClaimBound, string(claim.Status.Phase), bound)
	setCondition(dv, cdiv1.DataVolumeReady, dv.Status.Phase == cdiv1.Succeeded && claim.Status.Phase == corev1.ClaimBound, "", "")
	switch dv.Status.Phase {
	case cdiv1.Succeeded:
		dv.Status.Progress = "100.0%"
		setCondition(dv, cdiv1.DataVolumeRunning, false, "Completed", "Import Complete")
	case cdiv1.ImportInProgress:
		dv.Status.RestartCount = 1
		setCondition(dv, cdiv1.DataVolumeRunning, false, "Error", importFailure(dv.Spec.Source))
	default:
		setCondition(dv, cdiv1.DataVolumeRunning, false, "", "")
	}
}

// Condition returns one of the DataVolume's conditions, or an empty one.
func Condition(dv *cdiv1.DataVolume, kind cdiv1.DataVolumeConditionType) cdiv1.DataVolumeCondition {
	for _, c := range dv.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return cdiv1.DataVolumeCondition{}
}

func setCondition(dv *cdiv1.DataVolume, kind cdiv1.DataVolumeConditionType, holds bool, reason, message string) {
	status := corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	i := slices.IndexFunc(dv.Status.Conditions, func(c cdiv1.DataVolumeCondition) bool { return c.Type == kind })
	if i < 0 {
		i = len(dv.Status.Conditions)
		dv.Status.Conditions = append(dv.Status.Conditions, cdiv1.DataVolumeCondition{Type: kind})
	}
	c := &dv.Status.Conditions[i]
	if c.Status != status {
		c.LastTransitionTime, c.LastHeartbeatTime = metav1.Now(), metav1.Now()
	}
	c.Status, c.Reason, c.Message = status, reason, message
}
