package credential

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/site"
)

// user is an object that names a credential.
type user struct {
	namespace string
	// dependent says that Berth has reached the infra cluster for it, and so may have something to remove there.
	dependent bool
}

// userKinds returns an object and a list of each kind that can name a credential.
func userKinds() map[client.Object]client.ObjectList {
	return map[client.Object]client.ObjectList{
		&infrav1.KubevirtCluster{}:         &infrav1.KubevirtClusterList{},
		&infrav1.KubevirtMachine{}:         &infrav1.KubevirtMachineList{},
		&infrav1.KubevirtMachineTemplate{}: &infrav1.KubevirtMachineTemplateList{},
		&infrav1.StorageBridge{}:           &infrav1.StorageBridgeList{},
	}
}

func usersOf(ctx context.Context, from client.Reader, secret client.ObjectKey, options ...client.ListOption) (users []user, _ error) {
	for _, list := range userKinds() {
		if err := from.List(ctx, list, options...); err != nil {
			return nil, err
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			if obj := item.(client.Object); slices.Contains(secretsOf(obj), secret) {
				users = append(users, user{namespace: obj.GetNamespace(), dependent: isDependent(obj)})
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return users, nil
}

func isDependent(obj client.Object) bool {
	return obj.GetAnnotations()[infrav1.InfraAnnotation] != "" || obj.GetAnnotations()[infrav1.AccountAnnotation] != ""
}

// secretsOf returns the credentials that an object names.
func secretsOf(obj client.Object) (secrets []client.ObjectKey) {
	var refs []*corev1.ObjectReference
	switch obj := obj.(type) {
	case *infrav1.KubevirtCluster:
		refs = append(refs, obj.Spec.InfraClusterSecretRef)
	case *infrav1.KubevirtMachine:
		refs = append(refs, obj.Spec.InfraClusterSecretRef)
	case *infrav1.KubevirtMachineTemplate:
		refs = append(refs, obj.Spec.Template.Spec.InfraClusterSecretRef)
	case *infrav1.StorageBridge:
		volumes, _ := site.OfVolumes(obj)
		refs = append(refs, volumes.SecretRef)
		if account, _ := record.ReadAccount(obj); account != nil {
			refs = append(refs, &corev1.ObjectReference{Name: account.Credential})
		}
	}
	for _, ref := range refs {
		if ref != nil && ref.Name != "" {
			secrets = append(secrets, infracluster.SecretName(obj.GetNamespace(), ref))
		}
	}
	return secrets
}
