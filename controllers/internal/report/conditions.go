package report

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// maxMessage keeps a message well inside the 32 KiB that a condition may have, also once Cluster API has merged it.
const maxMessage = 4096

// Outcome is what a step came to: Err, or else a success with a reason. The zero value is that of a step that was not taken.
type Outcome struct {
	Err             error
	Reason, Message string
}

// Set derives a condition from an outcome, and has the reconcile repeated if that is a transient error. A step that was not
// taken, or that lost a race, leaves the condition as it is.
func (r *Report) Set(conditionType string, o Outcome) {
	r.note(o.Err)
	switch p := problem.As(o.Err); {
	case o.Err == nil && o.Reason == "", r.lostRace(o.Err):
	case o.Err == nil:
		r.set(conditionType, metav1.ConditionTrue, o.Reason, o.Message, false)
	case p == nil:
		r.set(conditionType, metav1.ConditionFalse, infrav1.ReasonRetrying, o.Err.Error(), true)
	default:
		r.set(conditionType, metav1.ConditionFalse, p.Reason, o.Err.Error(), p.Stalled)
	}
}

// SetWarning is Set for a condition that an object gets only once it has been false, which spares most objects a write.
func (r *Report) SetWarning(conditionType string, o Outcome) {
	if o.Err != nil || meta.FindStatusCondition(r.object.GetConditions(), conditionType) != nil {
		r.Set(conditionType, o)
	}
}

func (r *Report) note(err error) {
	if err != nil && !errors.Is(errors.Join(r.errs...), err) {
		r.errs = append(r.errs, err)
	}
}

// Paused sets the Paused condition and returns it. A cluster may be nil.
func (r *Report) Paused(clusters ...*clusterv1.Cluster) bool {
	switch i := slices.IndexFunc(clusters, func(c *clusterv1.Cluster) bool { return c != nil && ptr.Deref(c.Spec.Paused, false) }); {
	case i >= 0:
		r.set(clusterv1.PausedCondition, metav1.ConditionTrue, clusterv1.PausedReason, "Cluster "+clusters[i].Name+" has spec.paused set", false)
	case annotations.HasPaused(r.object):
		r.set(clusterv1.PausedCondition, metav1.ConditionTrue, clusterv1.PausedReason, "the annotation "+clusterv1.PausedAnnotation+" is set", false)
	default:
		r.set(clusterv1.PausedCondition, metav1.ConditionFalse, clusterv1.NotPausedReason, "", false)
		return false
	}
	return true
}

// Summarize sets Ready. It repeats the first of the given conditions that is false, is true if all are true, and is
// unknown while some are not set.
func (r *Report) Summarize(conditionTypes ...string) {
	status, reason := metav1.ConditionTrue, clusterv1.ReadyReason
	for _, conditionType := range conditionTypes {
		c := meta.FindStatusCondition(r.object.GetConditions(), conditionType)
		if c == nil {
			status, reason = metav1.ConditionUnknown, clusterv1.ReadyUnknownReason
		} else if c.Status != metav1.ConditionTrue {
			r.set(clusterv1.ReadyCondition, c.Status, c.Reason, c.Message, r.warns[conditionType])
			return
		}
	}
	r.set(clusterv1.ReadyCondition, status, reason, "", false)
}

func (r *Report) set(conditionType string, status metav1.ConditionStatus, reason, message string, warns bool) {
	conditions := r.object.GetConditions()
	meta.SetStatusCondition(&conditions, metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: truncate(message, maxMessage), LastTransitionTime: metav1.NewTime(r.reporter.clock.Now()),
	})
	r.object.SetConditions(conditions)
	r.warns[conditionType] = warns
}

func truncate(text string, limit int) string {
	const ellipsis = "…"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
