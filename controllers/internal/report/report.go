// Package report carries one reconcile's findings to its object: conditions, one patch each for the object and its
// status, and an Event for every transition.
package report

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	capiconditions "sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/problem"
)

// Object is one of Berth's kinds, which all have a Spec and a Status.
type Object interface {
	client.Object
	GetConditions() []metav1.Condition
	SetConditions([]metav1.Condition)
}

// Reporter makes the reports of one reconciler.
type Reporter struct {
	*Writes
	client   client.Client
	recorder events.EventRecorder
	clock    clock.PassiveClock
	// races counts, by UID, the reconciles in a row that ended in a conflict.
	races *lru.Cache
}

// New returns a reporter for one reconciler of a manager.
func New(mgr ctrl.Manager, clock clock.PassiveClock) *Reporter {
	return &Reporter{Writes: newWrites(), client: mgr.GetClient(), recorder: mgr.GetEventRecorder("berth"), clock: clock, races: lru.New(rememberedWrites)}
}

// Report tracks the changes to one object during one reconcile.
type Report struct {
	reporter *Reporter
	object   Object
	// read is the object as the reconcile found it. saved has the metadata and spec that the API server now has.
	read, saved Object
	// warns holds the condition types that this reconcile set, and whether each reports more than a wait.
	warns map[string]bool
	errs  []error
	races int
	// afterSave runs once the status is stored.
	afterSave []func()
	// revisit is when the object must be reconciled again though nothing changes, or zero.
	revisit time.Duration
	// delayed keeps the status from being stored.
	delayed bool
}

// Begin starts a report. The caller then changes the object in place.
func (r *Reporter) Begin(object Object) *Report {
	r.forget(object)
	read := object.DeepCopyObject().(Object)
	report := &Report{reporter: r, object: object, read: read, saved: read, warns: map[string]bool{}}
	if races, ok := r.races.Get(object.GetUID()); ok {
		report.races = races.(int)
	}
	return report
}

// AfterSave runs f once the changed status is stored. A pass that saw a stale object stores nothing, so what f counts is
// counted once.
func (r *Report) AfterSave(f func()) { r.afterSave = append(r.afterSave, f) }

// Save writes the changes to metadata and spec now, for a step that must not happen unless they are stored. It fails
// with a conflict if the object was read stale, so that no decision rests on an old copy.
func (r *Report) Save(ctx context.Context) error {
	changes, err := bodyChanges(r.saved, r.object)
	if err != nil || changes.empty() {
		return err
	}
	err = r.send(changes, func(obj client.Object, patch client.Patch) error { return r.reporter.client.Patch(ctx, obj, patch) })
	if err != nil {
		return fmt.Errorf("saving %s: %w", r.object.GetName(), err)
	}
	r.saved = r.object.DeepCopyObject().(Object)
	return nil
}

// RevisitIn asks for another reconcile, for a deadline that no watch reports. The soonest wins.
func (r *Report) RevisitIn(delay time.Duration) {
	if delay > 0 && (r.revisit == 0 || delay < r.revisit) {
		r.revisit = delay
	}
}

// Before reports whether a deadline is still ahead, and if so asks for a reconcile when it falls.
func (r *Report) Before(deadline time.Time) bool {
	left := deadline.Sub(r.reporter.clock.Now())
	r.RevisitIn(left)
	return left > 0
}

// DelayFirstStatus leaves an object without a status until a deadline, unless a condition warns.
func (r *Report) DelayFirstStatus(deadline time.Time) {
	r.delayed = len(r.read.GetConditions()) == 0 && !slices.Contains(slices.Collect(maps.Values(r.warns)), true) && r.Before(deadline)
}

// Finish saves everything and returns the reconcile's result. It takes the errors that no condition may have told of. A wait
// or stall is no error: its condition explains it, and a watch ends it.
func (r *Report) Finish(ctx context.Context, errs ...error) (ctrl.Result, error) {
	err := r.Save(ctx)
	released := r.object.GetDeletionTimestamp() != nil && len(r.object.GetFinalizers()) == 0
	if err == nil && !released && !r.delayed {
		err = r.saveStatus(ctx)
	}
	for _, err := range append(errs, client.IgnoreNotFound(err)) {
		r.note(err)
	}
	err = problem.Transient(errors.Join(r.errs...))
	switch r.countRace(err); {
	case r.lostRace(err):
		return ctrl.Result{RequeueAfter: conflictDelay}, nil
	case err != nil:
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: r.revisit}, nil
}

func (r *Report) saveStatus(ctx context.Context) error {
	conditions := r.object.GetConditions()
	for conditionType := range r.warns {
		if c := meta.FindStatusCondition(conditions, conditionType); c != nil {
			c.ObservedGeneration = r.object.GetGeneration()
		}
	}
	for i := range conditions {
		// CAPK's releases give a true condition no reason, and the schema would refuse the whole list for one that is left.
		if conditions[i].Reason == "" && len(r.warns) > 0 {
			conditions[i].Reason = capiconditions.NoReasonReported
		}
	}
	changes, err := statusChanges(r.read, r.object)
	if err != nil || changes.empty() {
		return err
	}
	err = r.send(changes, func(obj client.Object, patch client.Patch) error {
		return r.reporter.client.Status().Patch(ctx, obj, patch)
	})
	if err != nil {
		return fmt.Errorf("saving the status of %s: %w", r.object.GetName(), err)
	}
	r.announce(r.read.GetConditions(), conditions)
	for _, f := range r.afterSave {
		f()
	}
	return nil
}

// send patches under the resource version that was read. It asks for only the metadata back, which spares both sides the
// object's JSON.
func (r *Report) send(changes sections, write func(client.Object, client.Patch) error) error {
	gvk, err := r.reporter.client.GroupVersionKindFor(r.object)
	if err != nil {
		return err
	}
	patch, err := changes.under(r.saved.GetResourceVersion())
	if err != nil {
		return err
	}
	//nolint:forbidigo // It takes the reply of a write, and no cache sees it.
	stored := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: r.object.GetNamespace(), Name: r.object.GetName()}}
	stored.SetGroupVersionKind(gvk)
	if err := write(stored, patch); err != nil {
		return err
	}
	r.reporter.Note(r.saved, stored)
	r.object.SetResourceVersion(stored.ResourceVersion)
	r.object.SetGeneration(stored.Generation)
	return nil
}
