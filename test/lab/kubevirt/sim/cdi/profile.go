package cdi

import (
	"cmp"
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// ConfigName is the name of the one CDIConfig.
const ConfigName = "config"

const defaultOverhead cdiv1.Percent = "0.06"

// Install creates the CDIConfig, and the StorageProfiles of the classes that exist.
func Install(ctx context.Context, c client.Client) error {
	var classes storagev1.StorageClassList
	if err := c.List(ctx, &classes); err != nil {
		return err
	}
	for _, class := range classes.Items {
		if err := syncProfile(ctx, c, class.Name); err != nil {
			return err
		}
	}
	return loop.Create(ctx, c, installation(), &cdiv1.CDIConfig{
		ObjectMeta: metav1.ObjectMeta{Name: ConfigName},
		Status:     cdiv1.CDIConfigStatus{FilesystemOverhead: &cdiv1.FilesystemOverhead{Global: defaultOverhead}},
	})
}

func (c *Controller) reconcileProfile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, syncProfile(ctx, c.Client, request.Name)
}

// syncProfile keeps a profile for as long as its class exists. What the operator puts in its spec wins.
func syncProfile(ctx context.Context, c client.Client, name string) error {
	profile, err := loop.Find[cdiv1.StorageProfile](ctx, c, "", name)
	if err != nil {
		return err
	}
	class, err := loop.Find[storagev1.StorageClass](ctx, c, "", name)
	switch {
	case err != nil || class == nil && profile == nil:
		return err
	case class == nil:
		return loop.Delete(ctx, c, profile)
	case profile == nil:
		return loop.Create(ctx, c, &cdiv1.StorageProfile{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: profileStatus(class, nil)})
	}
	before := profile.DeepCopy()
	profile.Status = profileStatus(class, profile.Spec.ClaimPropertySets)
	return loop.Save(ctx, c, before, profile)
}

func profileStatus(class *storagev1.StorageClass, sets []cdiv1.ClaimPropertySet) cdiv1.StorageProfileStatus {
	status := cdiv1.StorageProfileStatus{StorageClass: &class.Name, Provisioner: &class.Provisioner, ClaimPropertySets: sets}
	backend, _ := storage.BackendOf(class.Provisioner)
	if backend.SnapshotClass != "" {
		status.SnapshotClass = &backend.SnapshotClass
	}
	if len(sets) == 0 {
		for _, mode := range storage.ProfileModes(class) {
			status.ClaimPropertySets = append(status.ClaimPropertySets,
				cdiv1.ClaimPropertySet{AccessModes: []corev1.PersistentVolumeAccessMode{mode.Access}, VolumeMode: &mode.Volume})
		}
	}
	return status
}

// reconcileConfig publishes the overhead of every class.
func (c *Controller) reconcileConfig(ctx context.Context, config *cdiv1.CDIConfig) error {
	var classes storagev1.StorageClassList
	if err := c.Client.List(ctx, &classes); err != nil {
		return err
	}
	wanted := config.Spec.FilesystemOverhead
	if wanted == nil {
		wanted = &cdiv1.FilesystemOverhead{}
	}
	published := &cdiv1.FilesystemOverhead{Global: cmp.Or(wanted.Global, defaultOverhead), StorageClass: map[string]cdiv1.Percent{}}
	for _, class := range classes.Items {
		published.StorageClass[class.Name] = cmp.Or(wanted.StorageClass[class.Name], published.Global)
	}
	before := config.DeepCopy()
	config.Status.FilesystemOverhead = published
	return loop.Save(ctx, c.Client, before, config)
}

// OverheadShare is Overhead as a number.
func OverheadShare(ctx context.Context, c client.Reader, claim *corev1.PersistentVolumeClaimSpec) (float64, error) {
	percent, err := Overhead(ctx, c, claim)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(string(percent), 64)
}

// Overhead returns the share of a claim that its filesystem is taken to use.
func Overhead(ctx context.Context, c client.Reader, claim *corev1.PersistentVolumeClaimSpec) (cdiv1.Percent, error) {
	if claim.VolumeMode != nil && *claim.VolumeMode == corev1.PersistentVolumeBlock {
		return "0", nil
	}
	config, err := loop.Find[cdiv1.CDIConfig](ctx, c, "", ConfigName)
	if config == nil || config.Status.FilesystemOverhead == nil {
		return "0", err
	}
	overhead := config.Status.FilesystemOverhead
	return cmp.Or(overhead.StorageClass[ptr.Deref(claim.StorageClassName, "")], overhead.Global), nil
}
