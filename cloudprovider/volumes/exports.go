package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/backend"
)

// readExport reads the infra cluster's PersistentVolume, as a tenant can write whatever it likes into its own.
func readExport(ctx context.Context, conn *infracluster.Connection, volume string) (*record.Export, error) {
	pv := &corev1.PersistentVolume{}
	if err := conn.Client().Get(ctx, client.ObjectKey{Name: volume}, pv); err != nil {
		return nil, err
	}
	found := &record.Export{Volume: volume, Options: pv.Spec.MountOptions}
	if export, cause := backend.ExportOf(pv); cause != nil {
		found.Problem = cause.Error()
	} else {
		found.URL = export.String()
	}
	return found, nil
}

// RecordExport notes a shared filesystem's export once it is bound. The CSI controller's account on an external infra cluster
// may read nothing outside its namespace.
func (i *Item) RecordExport(ctx context.Context, infra *infracluster.Access) error {
	if !i.Made.Share || i.Snapshot {
		return nil
	}
	claim, err := infracluster.OrNil(infra.Claims().Peek(ctx, i.GetName()))
	if claim == nil || claim.Spec.VolumeName == "" {
		return err
	}
	last, err := record.ReadExport(i)
	if err != nil || last != nil && last.Volume == claim.Spec.VolumeName {
		return err
	}
	export, err := optional(readExport(ctx, infra.Connection, claim.Spec.VolumeName))
	if export == nil {
		return client.IgnoreNotFound(err)
	}
	dv := i.DeepCopyObject().(client.Object)
	export.Write(dv)
	return client.IgnoreNotFound(infra.Client().Patch(ctx, dv, client.MergeFrom(i.Object)))
}

func (s *Store) shareOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) (Share, error) {
	if claim.Spec.VolumeName == "" {
		return Share{}, fmt.Errorf("%w: %s", errUnprovisioned, claim.Name)
	}
	found, err := readExport(ctx, s.conn, claim.Spec.VolumeName)
	if apierrors.IsForbidden(err) {
		found, err = s.awaitExport(ctx, claim)
	}
	if err != nil {
		return Share{}, err
	}
	if found.Problem != "" {
		return Share{}, errors.New(found.Problem)
	}
	export, err := backend.ParseExport(found.URL)
	return Share{Export: export, Options: found.Options}, err
}

func (s *Store) awaitExport(ctx context.Context, claim *corev1.PersistentVolumeClaim) (found *record.Export, err error) {
	err = s.conn.Wait(ctx, func(infra *infracluster.Access) (string, error) {
		dv, err := infra.DataVolumes().Confirm(ctx, claim.Name)
		if err == nil {
			found, err = record.ReadExport(dv)
		}
		if err != nil || found != nil && found.Volume == claim.Spec.VolumeName {
			return "", err
		}
		return "Berth's manager to record the export, for which its credential must be allowed to get persistentvolumes", nil
	})
	return found, err
}

// MountedExports returns the exports of a cluster's own volumes that its VMs were given.
func MountedExports(ctx context.Context, namespaces []*infracluster.Access, clusterID string) (exports []backend.Export, _ error) {
	for _, infra := range namespaces {
		mounted, err := optional(infra.DataVolumes().List(ctx, record.Mounted.AsSelector()))
		if err != nil {
			return nil, err
		}
		for _, dv := range mounted {
			// A record that cannot be read opens nothing.
			mounts, _ := record.ReadMounts(dv)
			export, err := backend.ParseExport(mounts.Export)
			if err == nil && cmp.Or(dv.Labels[infrav1.ClusterID], clusterID) == clusterID &&
				slices.ContainsFunc(mounts.By, func(mount record.Mount) bool { return mount.Cluster == clusterID }) {
				exports = append(exports, export)
			}
		}
	}
	return exports, nil
}
