package credential

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

const index = "infraClusterSecrets"

// Setup adds the reconciler to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	held, err := shared.LabelledCache(mgr, infrav1.HeldLabel+"=true")
	if err != nil {
		return err
	}
	base, b := shared.NewBase(mgr, "credential")
	b.WatchesRawSource(source.Kind[client.Object](held, &corev1.Secret{}, &handler.EnqueueRequestForObject{}))
	for kind := range userKinds() {
		if err := mgr.GetFieldIndexer().IndexField(ctx, kind, index, indexValues); err != nil {
			return err
		}
		b.Watches(kind, handler.EnqueueRequestsFromMapFunc(requestsFor), builder.WithPredicates(useChanged))
	}
	return base.Build(b, &reconciler{base})
}

func indexValues(obj client.Object) (values []string) {
	for _, secret := range secretsOf(obj) {
		values = append(values, secret.String())
	}
	return values
}

func requestsFor(_ context.Context, obj client.Object) (requests []ctrl.Request) {
	for _, secret := range secretsOf(obj) {
		requests = append(requests, ctrl.Request{NamespacedName: secret})
	}
	return requests
}

var useChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return isDependent(e.ObjectOld) != isDependent(e.ObjectNew) || !slices.Equal(secretsOf(e.ObjectOld), secretsOf(e.ObjectNew))
}}
