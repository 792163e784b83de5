package storagebridge

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// readOwned reads one of the bridge's objects in the management cluster into live, which stays empty if there is none.
func (p *pass) readOwned(ctx context.Context, name string, live client.Object) error {
	key := client.ObjectKey{Namespace: p.bridge.Namespace, Name: name}
	if err := p.owned.Get(ctx, key, live); !apierrors.IsNotFound(err) {
		return err
	}
	// The cache holds only labelled objects, so the name may yet be someone else's.
	if err := p.Live.Get(ctx, key, live); err != nil {
		return client.IgnoreNotFound(err)
	}
	ours := slices.ContainsFunc(live.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == p.bridge.UID })
	if !ours && live.GetLabels()[infrav1.BridgeLabel] == "" {
		return problem.Unwatched(infrav1.ReasonNameTaken, "%s %s is not the bridge's; delete it, as the CSI controller needs the name",
			reflect.TypeOf(live).Elem().Name(), key)
	}
	return nil
}

// keepOwned makes or repairs an object in the management cluster. live is what readOwned gave.
func (p *pass) keepOwned(ctx context.Context, wanted, live client.Object) (metav1.Object, error) {
	return p.memory.management.Keep(ctx, p.Client, wanted, live)
}

// keepInTenant makes and repairs objects, and returns the UID of the ServiceAccount among them.
func (p *pass) keepInTenant(ctx context.Context, t *tenant, objects []client.Object) (types.UID, error) {
	return p.memory.tenant.KeepAll(ctx, t, objects, t.read)
}

// read returns the metadata of the object with the kind and name of like, which is empty if there is none, and watches it.
func (t *tenant) read(ctx context.Context, like client.Object) (metav1.Object, error) {
	kind := reflect.TypeOf(like).Elem()
	live := reflect.New(kind).Interface().(client.Object)
	if err := t.One(ctx, client.ObjectKeyFromObject(like), live); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the tenant's %s %s: %w", kind.Name(), like.GetName(), err)
	}
	return live, nil
}
