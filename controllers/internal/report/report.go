// Package report carries one reconcile's findings to its object: conditions, one patch each for the object and its
// status, and an Event for every transition.
package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/problem"
)

// conflictDelay lets the cache catch up with the write that won.
const conflictDelay = 100 * time.Millisecond

// Object is one of Berth's kinds, which all have a Spec and a Status.
type Object interface {
	client.Object
	GetConditions() []metav1.Condition
	SetConditions([]metav1.Condition)
}

// Report tracks the changes to one object during one reconcile.
type Report struct {
	client   client.Client
	recorder events.EventRecorder
	object   Object
	// saved is the object as the API server has it.
	saved Object
	// touched are the condition types that this reconcile set, and warnings those that report more than a wait.
	touched, warnings sets.Set[string]
	// afterSave runs once the status is stored.
	afterSave []func()
	// revisit is when the object must be reconciled again though nothing changes, or zero.
	revisit time.Duration
	// held keeps the status from being stored.
	held bool
	// replaced are the resource versions that this reconcile's writes have left behind.
	replaced []string
}

// Begin starts a report. The caller then changes the object in place.
func Begin(c client.Client, recorder events.EventRecorder, object Object) *Report {
	return &Report{
		client: c, recorder: recorder, object: object, saved: object.DeepCopyObject().(Object),
		touched: sets.New[string](), warnings: sets.New[string](),
	}
}

// AfterSave runs f once the changed status is stored. A pass that saw a stale object stores nothing, so what f counts is
// counted once.
func (r *Report) AfterSave(f func()) { r.afterSave = append(r.afterSave, f) }

// Save writes the changes to metadata and spec now, for a step that must not happen unless they are stored. It fails
// with a conflict if the object was read stale, so that no decision rests on an old copy.
func (r *Report) Save(ctx context.Context) error {
	changes, err := r.changes(false)
	if err != nil {
		return err
	}
	if changes.Status = nil; changes.Metadata == nil && changes.Spec == nil {
		return nil
	}
	stored, err := r.send(changes, func(obj client.Object, patch client.Patch) error { return r.client.Patch(ctx, obj, patch) })
	if err != nil {
		return fmt.Errorf("saving %s: %w", r.object.GetName(), err)
	}
	// The cache strips them, and their absence must not count as a change for the next Save.
	stored.SetManagedFields(r.object.GetManagedFields())
	r.saved = stored
	r.object.SetResourceVersion(stored.GetResourceVersion())
	r.object.SetGeneration(stored.GetGeneration())
	return nil
}

// RevisitIn asks for another reconcile, for a deadline that no watch reports. The soonest wins.
func (r *Report) RevisitIn(delay time.Duration) {
	if delay > 0 && (r.revisit == 0 || delay < r.revisit) {
		r.revisit = delay
	}
}

// HoldFirstStatus leaves an object without a status for some more time, unless a condition warns.
func (r *Report) HoldFirstStatus(left time.Duration) {
	if r.held = left > 0 && len(r.saved.GetConditions()) == 0 && r.warnings.Len() == 0; r.held {
		r.RevisitIn(left)
	}
}

// Replaced returns the resource versions that a cache may still show, although this reconcile has written a later one.
func (r *Report) Replaced() []string { return r.replaced }

// Finish saves everything and turns the reconcile's error into its result. A wait or stall is no error: its condition
// explains it, and a watch ends it.
func (r *Report) Finish(ctx context.Context, reconcileErr error) (ctrl.Result, error) {
	err := r.Save(ctx)
	released := r.object.GetDeletionTimestamp() != nil && len(r.object.GetFinalizers()) == 0
	if err == nil && !released && !r.held {
		err = r.saveStatus(ctx)
	}
	err = errors.Join(problem.Transient(reconcileErr), client.IgnoreNotFound(err))
	if apierrors.IsConflict(err) {
		return ctrl.Result{RequeueAfter: conflictDelay}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: r.revisit}, nil
}

func (r *Report) saveStatus(ctx context.Context) error {
	conditions := r.object.GetConditions()
	for _, conditionType := range r.touched.UnsortedList() {
		if c := meta.FindStatusCondition(conditions, conditionType); c != nil {
			c.ObservedGeneration = r.object.GetGeneration()
		}
	}
	changes, err := r.changes(true)
	if err != nil || changes.Status == nil {
		return err
	}
	_, err = r.send(sections{Status: changes.Status}, func(obj client.Object, patch client.Patch) error {
		return r.client.Status().Patch(ctx, obj, patch)
	})
	if err != nil {
		return fmt.Errorf("saving the status of %s: %w", r.object.GetName(), err)
	}
	r.announce(r.saved.GetConditions(), conditions)
	for _, f := range r.afterSave {
		f()
	}
	return nil
}

// sections is a merge patch, split where the API server splits it.
type sections struct {
	Metadata map[string]json.RawMessage `json:"metadata,omitempty"`
	Spec     json.RawMessage            `json:"spec,omitempty"`
	Status   json.RawMessage            `json:"status,omitempty"`
}

// changes returns the patch from the saved object to the present one. Most passes change nothing, which costs least to see.
func (r *Report) changes(ofStatus bool) (sections, error) {
	var changes sections
	before, after := reflect.ValueOf(r.saved).Elem(), reflect.ValueOf(r.object).Elem()
	same := func(field string) bool {
		return reflect.DeepEqual(before.FieldByName(field).Addr().Interface(), after.FieldByName(field).Addr().Interface())
	}
	if ofStatus && same("Status") || !ofStatus && same("ObjectMeta") && same("Spec") {
		return changes, nil
	}
	patch, err := client.MergeFrom(r.saved).Data(r.object)
	if err != nil {
		return changes, err
	}
	return changes, json.Unmarshal(patch, &changes)
}

// send patches under the resource version that was read, and leaves the caller's object as it is.
func (r *Report) send(changes sections, write func(client.Object, client.Patch) error) (Object, error) {
	if changes.Metadata == nil {
		changes.Metadata = map[string]json.RawMessage{}
	}
	changes.Metadata["resourceVersion"] = fmt.Appendf(nil, "%q", r.saved.GetResourceVersion())
	patch, err := json.Marshal(changes)
	if err != nil {
		return nil, err
	}
	stored := r.saved.DeepCopyObject().(Object)
	if err := write(stored, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return nil, err
	}
	if read := r.saved.GetResourceVersion(); read != stored.GetResourceVersion() {
		r.replaced = append(r.replaced, read)
	}
	return stored, nil
}
