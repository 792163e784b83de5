package volumes

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
)

func (s *Store) dataVolumes(ctx context.Context) ([]*cdiv1.DataVolume, error) {
	return infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) ([]*cdiv1.DataVolume, error) {
		return infra.DataVolumes().List(ctx, labels.Everything())
	})
}

// watched is fetch without a request, for where a stale "ours" does no harm. The result may be shared with the cache.
func (s *Store) watched(ctx context.Context, id string) (*cdiv1.DataVolume, error) {
	dv, err := infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (*cdiv1.DataVolume, error) { return infra.DataVolumes().Peek(ctx, id) })
	if apierrors.IsNotFound(err) || err == nil && !s.OwnsVolume(dv) {
		return s.fetch(ctx, id)
	}
	return dv, err
}

// awaitWatch waits until the cached DataVolume satisfies shown.
func (s *Store) awaitWatch(ctx context.Context, id string, shown func(*cdiv1.DataVolume) bool) error {
	return s.conn.Wait(ctx, func(infra *infracluster.Access) (string, error) {
		if dv, err := infra.DataVolumes().Peek(ctx, id); err != nil || !shown(dv) {
			return "the watch to show DataVolume " + id, client.IgnoreNotFound(err)
		}
		return "", nil
	})
}
