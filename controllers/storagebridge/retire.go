package storagebridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/safely"
)

// defaultGraceSeconds outlasts the deletion and re-creation by which an operator changes an infra class's parameters.
const defaultGraceSeconds = 600

var onlyDeletions = predicate.Funcs{
	CreateFunc: func(event.CreateEvent) bool { return false },
	UpdateFunc: func(event.UpdateEvent) bool { return false },
}

// retireClasses removes those of Berth's classes that are no longer selected, as soon as that is safe.
func (p *pass) retireClasses(ctx context.Context, t *tenant, selection classes.Selection, existing []storagev1.StorageClass) error {
	var retiring []infrav1.RetiringClass
	var errs []error
	for i := range existing {
		class := &existing[i]
		if classes.Record(class) == nil || selection.Class(class.Name) != nil {
			continue
		}
		wait, err := p.retire(ctx, t, class, deliberate(selection, class))
		if wait != "" {
			retiring = append(retiring, infrav1.RetiringClass{Name: class.Name, Message: wait})
		}
		errs = append(errs, err)
	}
	slices.SortFunc(retiring, func(a, b infrav1.RetiringClass) int { return strings.Compare(a.Name, b.Name) })
	p.bridge.Status.Retiring = retiring
	return errors.Join(errs...)
}

// deliberate is true if the operator excluded or renamed a class. It will not come back by itself, so it needs no grace.
func deliberate(selection classes.Selection, class *storagev1.StorageClass) bool {
	infraClass := class.Parameters[classes.InfraClassParameter]
	return slices.ContainsFunc(selection.Classes, func(c infrav1.PropagatedClass) bool { return c.InfraClass == infraClass }) ||
		slices.ContainsFunc(selection.Withheld, func(c infrav1.WithheldClass) bool { return c.InfraClass == infraClass && c.Reason == classes.Excluded })
}

// retire returns what the removal of a class waits for, or "" once it is gone.
func (p *pass) retire(ctx context.Context, t *tenant, class *storagev1.StorageClass, deliberate bool) (string, error) {
	r := classes.Record(class)
	if r.Retired.IsZero() {
		marked := class.DeepCopy()
		r.Retired = metav1.NewTime(p.Clock.Now()).Rfc3339Copy()
		r.Write(marked)
		if err := p.writeClass(ctx, t, class, marked); err != nil {
			return "its grace period has not begun", err
		}
	}
	grace := time.Duration(ptr.Deref(p.bridge.Spec.RemovalGracePeriodSeconds, defaultGraceSeconds)) * time.Second
	if end := r.Retired.Add(grace); !deliberate && p.report.Before(end) {
		return "its grace period lasts until " + end.UTC().Format(time.RFC3339), nil
	}

	claim, err := t.claimOf(ctx, class.Name)
	switch {
	case err != nil:
		return "the tenant's claims could not be read", err
	case claim != "":
		return "the claim " + claim + " still uses it", nil
	}
	if err := safely.Delete(ctx, t, class); err != nil {
		return "it could not be deleted", fmt.Errorf("deleting the tenant's StorageClass %s: %w", class.Name, err)
	}
	return "", nil
}

// claimOf returns the first claim that uses a class. Claims are watched only in tenants that have had a class to retire.
func (t *tenant) claimOf(ctx context.Context, class string) (string, error) {
	if err := t.Watch(&corev1.PersistentVolumeClaim{}, onlyDeletions); err != nil {
		return "", err
	}
	for _, reader := range []client.Reader{t.Client, t.Live} {
		var claims corev1.PersistentVolumeClaimList
		if err := reader.List(ctx, &claims); err != nil {
			return "", fmt.Errorf("listing the tenant's claims: %w", err)
		}
		var users []string
		for i := range claims.Items {
			if claim := &claims.Items[i]; volume.GetPersistentVolumeClaimClass(claim) == class {
				users = append(users, client.ObjectKeyFromObject(claim).String())
			}
		}
		if len(users) > 0 {
			return slices.Min(users), nil
		}
	}
	return "", nil
}
