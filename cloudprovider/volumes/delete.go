package volumes

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider/claims"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/safely"
)

// Delete deletes a volume and its data, unless a VM lists or mounts it, or a relocation holds it. One that is not the cluster's counts as deleted.
func (s *Store) Delete(ctx context.Context, id string) error {
	err := untilNoConflict(func() error {
		dv, err := s.fetch(ctx, id)
		if err != nil {
			return err
		}
		if err := errors.Join(requireNotHeld(dv), s.plug.RequireUnmounted(ctx, dv), s.requireNoCopies(ctx, Source{Volume: id})); err != nil {
			return err
		}
		if err := s.plug.WhileDetached(ctx, id, func() error { return safely.Delete(ctx, s.conn.Client(), dv) }); err != nil {
			return err
		}
		return s.awaitDeletion(ctx, dv)
	})
	return ignoreNotFound(err)
}

// awaitDeletion lets the watch catch up, so that the next call does not find the volume.
func (s *Store) awaitDeletion(ctx context.Context, deleted *cdiv1.DataVolume) error {
	return s.conn.Await(ctx, func(infra *infracluster.Access) (bool, error) {
		dv, err := infra.DataVolumes().Get(ctx, deleted.Name)
		if err != nil {
			return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
		}
		return dv.UID != deleted.UID || dv.DeletionTimestamp != nil, nil
	})
}

// requireNoCopies protects the source of a late-binding copy, which the tenant takes for finished before it has begun.
func (s *Store) requireNoCopies(ctx context.Context, source Source) error {
	all, err := s.dataVolumes(ctx)
	if name := UnfilledCopy(all, source); name != "" {
		return fmt.Errorf("%w: volume %s has yet to be filled from it; use or delete that volume first", ErrPrecondition, name)
	}
	return err
}

// UnfilledCopy returns the name of a volume that still needs the source, or "".
func UnfilledCopy(all []*cdiv1.DataVolume, source Source) string {
	for _, dv := range all {
		if sourceOf(dv) == source && !claims.Filled(dv) && dv.DeletionTimestamp == nil {
			return dv.Name
		}
	}
	return ""
}
