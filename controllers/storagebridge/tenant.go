package storagebridge

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/tenants"
)

// tenant carries the steps that work on the tenant cluster.
type tenant struct{ *tenants.Tenant }

func (r *reconciler) onTenantChange(cluster client.ObjectKey, kind client.Object) handler.EventHandler {
	wake := func(ctx context.Context, _ client.Object) []ctrl.Request { return r.BridgesOf(ctx, cluster) }
	if _, many := kind.(*corev1.Node); many {
		return controllers.Batched(wake)
	}
	return handler.EnqueueRequestsFromMapFunc(wake)
}
