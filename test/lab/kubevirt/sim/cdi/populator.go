package cdi

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const (
	claimKind = "PersistentVolumeClaim"

	reasonPrimeRefused = "ErrCreatingPVCPrime"
)

// The names of the stand-ins: the claims that CDI works on while it fills another.
func primeName(claim *corev1.PersistentVolumeClaim) string   { return "prime-" + string(claim.UID) }
func scratchName(claim *corev1.PersistentVolumeClaim) string { return primeName(claim) + "-scratch" }
func copyName(claim *corev1.PersistentVolumeClaim) string    { return "tmp-pvc-" + string(claim.UID) }
func restoreName(claim *corev1.PersistentVolumeClaim) string {
	return "tmp-source-pvc-" + string(claim.UID)
}

// servedBy returns the name of the DataVolume that a claim, or a stand-in, is for.
func servedBy(claim client.Object) string {
	if owner := metav1.GetControllerOf(claim); owner != nil && owner.Kind == claimKind {
		return owner.Name
	}
	return claim.GetName()
}

// runPopulator gets a claim its volume, which is bound only once its data is there.
func (c *Controller) runPopulator(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) (cdiv1.DataVolumePhase, error) {
	source, phase, enlist := cloneSource(dv.Spec.Source), cdiv1.ImportScheduled, c.enlistForImport
	if source != nil {
		phase, enlist = cdiv1.CloneScheduled, c.enlistForCopy
		if err := c.requireUnused(ctx, claim, source); err != nil {
			return phase, err
		}
	}
	// Stand-ins last for moments here. Only a quota or a failure would show them, so they are made only then.
	var quotas corev1.ResourceQuotaList
	if err := c.Client.List(ctx, &quotas, client.InNamespace(claim.Namespace)); err != nil {
		return phase, err
	}
	filled := claim
	if claim.Annotations[usePopulator] == "true" && (len(quotas.Items) > 0 || c.Driver.Fails(ptr.Deref(claim.Spec.StorageClassName, ""))) {
		var err error
		if filled, err = enlist(ctx, dv, claim); err != nil {
			return phase, err
		}
	}
	if importing := imported(dv); importing != cdiv1.Succeeded {
		return importing, nil
	}
	return phase, c.provision(ctx, claim, filled, source)
}

// provision reports a failure where the provisioner would, on the claim that CDI fills. CDI repeats it on the other.
func (c *Controller) provision(ctx context.Context, claim, filled *corev1.PersistentVolumeClaim, source *corev1.TypedObjectReference) error {
	err := c.Driver.Provision(ctx, claim, source)
	if errors.Is(err, storage.ErrProvisioning) {
		c.Events.Event(filled, corev1.EventTypeWarning, storage.ReasonProvisioningFailed, err.Error())
		if filled != claim {
			c.Events.Eventf(claim, corev1.EventTypeWarning, storage.ReasonProvisioningFailed, "[%s] : %v", filled.Name, err)
		}
	}
	return err
}

// requireUnused holds up a copy of a claim for as long as a Pod has that.
func (c *Controller) requireUnused(ctx context.Context, claim *corev1.PersistentVolumeClaim, source *corev1.TypedObjectReference) error {
	if source.Kind != claimKind {
		return nil
	}
	var pods corev1.PodList
	if err := c.Client.List(ctx, &pods, client.InNamespace(*source.Namespace)); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if !hosts.Finished(&pod) && hosts.UsesClaim(&pod, source.Name) {
			err := fmt.Errorf("pod %s/%s using PersistentVolumeClaim %s", pod.Namespace, pod.Name, source.Name)
			c.Events.Event(claim, corev1.EventTypeWarning, "CloneSourceInUse", err.Error())
			return err
		}
	}
	return nil
}

// enlistForImport makes and returns the prime claim. What is downloaded also needs a scratch claim.
func (c *Controller) enlistForImport(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	prime := standIn(claim, primeName(claim))
	if err := c.enlist(ctx, prime, claim, reasonPrimeRefused); err != nil || !needsScratch(dv.Spec.Source) {
		return prime, err
	}
	scratch := standIn(claim, scratchName(claim))
	scratch.Spec.VolumeMode, scratch.Spec.AccessModes = nil, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	if *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		if err := c.inflate(ctx, &scratch.Spec); err != nil {
			return nil, err
		}
	}
	return prime, c.enlist(ctx, scratch, prime, ReasonExceededQuota)
}

func needsScratch(source *cdiv1.DataVolumeSource) bool {
	return source.HTTP != nil || source.Upload != nil ||
		source.Registry != nil && ptr.Deref(source.Registry.PullMethod, "") != cdiv1.RegistryPullNode
}

// enlistForCopy makes and returns the claim that is copied into. Another backend's snapshot is first restored to a claim there.
func (c *Controller) enlistForCopy(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	source := cloneSource(dv.Spec.Source)
	from, err := c.Driver.FindOrigin(ctx, claim, source)
	if err != nil {
		return nil, err
	}
	class, err := c.findClass(ctx, claim.Spec.StorageClassName)
	if err != nil {
		return nil, err
	}
	if source.Kind != claimKind && class != nil && (from.Driver != class.Provisioner || !ptr.Equal(from.Mode, claim.Spec.VolumeMode)) {
		restore := standIn(claim, restoreName(claim))
		restore.Spec.Resources.Requests[corev1.ResourceStorage] = *resource.NewQuantity(from.Size, resource.BinarySI)
		if err := c.enlist(ctx, restore, claim, ReasonExceededQuota); err != nil {
			return nil, err
		}
	}
	target := standIn(claim, copyName(claim))
	return target, c.enlist(ctx, target, claim, ReasonExceededQuota)
}

// standIn returns a claim like another. It keeps the populator's data source, so that it gets no volume of its own.
func standIn(claim *corev1.PersistentVolumeClaim, name string) *corev1.PersistentVolumeClaim {
	owner := metav1.NewControllerRef(claim, corev1.SchemeGroupVersion.WithKind(claimKind))
	standIn := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: name, OwnerReferences: []metav1.OwnerReference{*owner}},
		Spec:       *claim.Spec.DeepCopy(),
	}
	standIn.Spec.VolumeName = ""
	return standIn
}

// enlist reads or creates a stand-in. Only an Event on another claim tells of a refusal.
func (c *Controller) enlist(ctx context.Context, standIn, told *corev1.PersistentVolumeClaim, reason string) error {
	// Past the cache, since a quota would count a second attempt too.
	err := c.Driver.Live.Get(ctx, client.ObjectKeyFromObject(standIn), standIn)
	if !apierrors.IsNotFound(err) {
		return err
	}
	if err = c.Client.Create(ctx, standIn); overQuota(err) {
		c.Events.Event(told, corev1.EventTypeWarning, reason, err.Error())
	}
	return err
}

func (c *Controller) dismissStandIns(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	for _, name := range []string{primeName(claim), scratchName(claim), copyName(claim), restoreName(claim)} {
		standIn, err := loop.Find[corev1.PersistentVolumeClaim](ctx, c.Client, claim.Namespace, name)
		if standIn != nil {
			err = loop.Delete(ctx, c.Client, standIn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
