// Package apply keeps objects as they were rendered, by server-side apply, and makes no request while they are.
package apply

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Keeper remembers what it applied in one cluster, and the version that came of it. Comparing versions spares it from
// knowing the API server's defaults. The zero value is ready, and applies everything once.
type Keeper struct {
	applied map[string]outcome
}

type outcome struct {
	digest [sha256.Size]byte
	// replaced is the version that a cache shows until it has caught up with the apply. It is empty after a creation.
	replaced   string
	uid        types.UID
	generation int64
	version    string
}

// version ignores changes to the status, where a kind has one.
func version(obj metav1.Object) string {
	if obj.GetGeneration() > 0 {
		return string(obj.GetUID()) + "/" + strconv.FormatInt(obj.GetGeneration(), 10)
	}
	return string(obj.GetUID()) + "/" + obj.GetResourceVersion()
}

// KeepAll keeps each object, as read finds it, and returns the UID of the ServiceAccount among them.
func (k *Keeper) KeepAll(ctx context.Context, c client.Client, objects []client.Object, read func(context.Context, client.Object) (metav1.Object, error)) (account types.UID, _ error) {
	for _, wanted := range objects {
		live, err := read(ctx, wanted)
		if err == nil {
			live, err = k.Keep(ctx, c, wanted, live)
		}
		if err != nil {
			return "", err
		}
		if _, isAccount := wanted.(*corev1.ServiceAccount); isAccount {
			account = live.GetUID()
		}
	}
	return account, nil
}

// Keep applies wanted, unless live is what applying it gave, or replaced, last time. live is empty if there is no such object. Keep
// returns the name, UID and generation that the object now has.
func (k *Keeper) Keep(ctx context.Context, c client.Client, wanted client.Object, live metav1.Object) (metav1.Object, error) {
	gvk, err := c.GroupVersionKindFor(wanted)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(wanted)
	if err != nil {
		return nil, err
	}
	name := gvk.Kind + " " + strings.TrimPrefix(client.ObjectKeyFromObject(wanted).String(), "/")
	digest := sha256.Sum256(text)
	labelled := labels.SelectorFromValidatedSet(wanted.GetLabels()).Matches(labels.Set(live.GetLabels()))
	if last := k.applied[name]; labelled && last.digest == digest && slices.Contains([]string{last.version, last.replaced}, version(live)) {
		return &metav1.ObjectMeta{Namespace: live.GetNamespace(), Name: live.GetName(), UID: last.uid, Generation: last.generation}, nil
	}

	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(wanted)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	obj := &unstructured.Unstructured{Object: fields}
	obj.SetGroupVersionKind(gvk)
	if err := write(ctx, c, obj, live); err != nil {
		return nil, fmt.Errorf("applying %s: %w", name, err)
	}
	if k.applied == nil {
		k.applied = map[string]outcome{}
	}
	applied := outcome{digest: digest, uid: obj.GetUID(), generation: obj.GetGeneration(), version: version(obj)}
	if live.GetUID() != "" {
		applied.replaced = version(live)
	}
	k.applied[name] = applied
	return obj, nil
}

// write re-creates an object that differs in a field that cannot change.
func write(ctx context.Context, c client.Client, obj *unstructured.Unstructured, live metav1.Object) error {
	apply := func() error {
		return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("berth"), client.ForceOwnership)
	}
	err := apply()
	immutable := apierrors.IsInvalid(err) && (strings.Contains(err.Error(), "immutable") || strings.Contains(err.Error(), "cannot change roleRef"))
	if !immutable || live.GetUID() == "" {
		return err
	}
	if err := c.Delete(ctx, obj.DeepCopy(), client.Preconditions{UID: new(live.GetUID())}); client.IgnoreNotFound(err) != nil {
		return err
	}
	return apply()
}
