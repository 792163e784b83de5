package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const (
	fewClaims, manyClaims = 200, 2000
	claimEdits            = 300
	editLabel             = "edit"
)

// claims edits the label of one claim among few and among many, each time waiting for its volume's record.
func (b *bench) claims(ctx context.Context) error {
	return inWorld(ctx, b.provider, b.boot, func(ctx context.Context, w *world) error {
		var recorded stamps
		err := follow(ctx, w.management.Config, &cdiv1.DataVolume{}, func(dv *cdiv1.DataVolume) {
			if tenancy, _ := record.ReadTenancy(dv); tenancy != nil && tenancy.Claim != nil {
				recorded.stamp(dv.Name + tenancy.Claim.Labels[editLabel])
			}
		}, nil)
		if err != nil {
			return err
		}
		c, owner, err := w.addClusterWithVolumes(ctx)
		if err != nil {
			return err
		}
		var each []float64
		had := 0
		for _, size := range []int{fewClaims, manyClaims} {
			ids := numbered("pvc", size)
			err := forEach(ids[had:], creators, func(id string) error { return errors.Join(c.addVolume(ctx, owner, id), w.addBoundClaim(ctx, id)) })
			if had = size; err != nil {
				return err
			}
			if _, err := w.awaitAll("the volumes' records", &recorded, ids); err != nil {
				return err
			}
			if err := w.awaitQuiet(); err != nil {
				return err
			}
			took, err := w.workOf(func() error {
				return forEach(numbered(strconv.Itoa(size), claimEdits), 1, func(value string) error {
					claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: ids[0]}}
					if err := w.tenant.Client.Patch(ctx, claim, merge(`{"metadata":{"labels":{%q:%q}}}`, editLabel, value)); err != nil {
						return err
					}
					_, err := w.awaitAll("the record of an edit", &recorded, []string{ids[0] + value})
					return err
				})
			})
			if each = append(each, float64(took.provider)/claimEdits); err != nil {
				return err
			}
			b.table.add(fmt.Sprintf("One edit of one claim among %d: processor time", size), milliseconds, float64(took.provider)/claimEdits, none, none)
		}
		b.table.add("That among many over that among few", count, each[1]/each[0], none, 1.5)
		return nil
	})
}

// addClusterWithVolumes returns once the cluster's volumes would be recorded.
func (w *world) addClusterWithVolumes(ctx context.Context) (c cluster, _ volumes.Owner, err error) {
	if c, err = w.addCluster(ctx, "tenant", nil); err != nil {
		return c, volumes.Owner{}, err
	}
	bridge, err := c.enableDriver(ctx)
	if err == nil {
		err = w.await("the bridge's pin", func() bool {
			return c.Get(ctx, client.ObjectKeyFromObject(bridge), bridge) == nil && bridge.Annotations[infrav1.InfraNamespaceAnnotation] != ""
		})
	}
	return c, volumes.OwnerOf(bridge), err
}

// addBoundClaim makes what the tenant's provisioner and binder would have left.
func (w *world) addBoundClaim(ctx context.Context, id string) error {
	claim := lab.Claim(id, storage.Replicated)
	claim.Namespace, claim.Spec.VolumeName = metav1.NamespaceDefault, id
	if err := w.tenant.Client.Create(ctx, claim); err != nil {
		return err
	}
	return w.tenant.Client.Create(ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: id}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests, StorageClassName: storage.Replicated,
		ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: id, UID: claim.UID},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: infrav1.CSIDriverName, VolumeHandle: id}},
	}})
}
