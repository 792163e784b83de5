package report

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// maxMessage keeps a message well inside the 32 KiB that a condition may have, also once Cluster API has merged it.
const maxMessage = 4096

// True sets a condition to true.
func (r *Report) True(conditionType, reason, message string) {
	r.set(conditionType, metav1.ConditionTrue, reason, message)
}

// Fail sets a condition to false, in the words of err, and returns err. A conflict changes nothing: it only means that
// the reconcile must run again.
func (r *Report) Fail(conditionType string, err error) error {
	if apierrors.IsConflict(err) {
		return err
	}
	reason, p := infrav1.ReasonRetrying, problem.As(err)
	if p != nil {
		reason = p.Reason
	}
	r.set(conditionType, metav1.ConditionFalse, reason, err.Error())
	if p == nil || p.Stalled {
		r.warnings.Insert(conditionType)
	}
	return err
}

// Paused sets the Paused condition and returns it. The cluster may be nil.
func (r *Report) Paused(cluster *clusterv1.Cluster) bool {
	switch {
	case cluster != nil && cluster.Spec.Paused != nil && *cluster.Spec.Paused:
		r.True(clusterv1.PausedCondition, clusterv1.PausedReason, "Cluster "+cluster.Name+" has spec.paused set")
	case annotations.HasPaused(r.object):
		r.True(clusterv1.PausedCondition, clusterv1.PausedReason, "the annotation "+clusterv1.PausedAnnotation+" is set")
	default:
		r.set(clusterv1.PausedCondition, metav1.ConditionFalse, clusterv1.NotPausedReason, "")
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
			r.Repeat(clusterv1.ReadyCondition, conditionType)
			return
		}
	}
	r.set(clusterv1.ReadyCondition, status, reason, "")
}

// Repeat gives a condition the state of another, if that is set.
func (r *Report) Repeat(conditionType, source string) {
	if c := meta.FindStatusCondition(r.object.GetConditions(), source); c != nil {
		r.set(conditionType, c.Status, c.Reason, c.Message)
		if r.warnings.Has(source) {
			r.warnings.Insert(conditionType)
		}
	}
}

func (r *Report) set(conditionType string, status metav1.ConditionStatus, reason, message string) {
	conditions := r.object.GetConditions()
	meta.SetStatusCondition(&conditions, metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: truncate(message, maxMessage),
	})
	r.object.SetConditions(conditions)
	r.touched.Insert(conditionType)
	r.warnings.Delete(conditionType)
}

func truncate(text string, limit int) string {
	const ellipsis = "…"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
