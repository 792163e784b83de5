package report

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// maxNote is the API server's limit for an Event's text.
const maxNote = 1024

// announce records an Event for each transition, once per reason, as Ready repeats the condition behind it. A condition
// that is healthy from the start is no news.
func (r *Report) announce(before, after []metav1.Condition) {
	announced := sets.New[string]()
	for _, c := range after {
		last := meta.FindStatusCondition(before, c.Type)
		unchanged := last != nil && last.Status == c.Status && last.Reason == c.Reason
		if unchanged || last == nil && healthy(c) || announced.Has(c.Reason) {
			continue
		}
		announced.Insert(c.Reason)
		eventType := corev1.EventTypeNormal
		if r.warns[c.Type] {
			eventType = corev1.EventTypeWarning
		}
		note := cmp.Or(c.Message, c.Type+" is "+string(c.Status))
		r.reporter.recorder.Eventf(r.object, nil, eventType, c.Reason, c.Type, "%s", truncate(note, maxNote))
	}
}

func healthy(c metav1.Condition) bool {
	if c.Type == clusterv1.PausedCondition {
		return c.Status == metav1.ConditionFalse
	}
	return c.Status == metav1.ConditionTrue
}
