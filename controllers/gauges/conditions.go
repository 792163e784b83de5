package gauges

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
)

var (
	// An alert on a count would take a long rollout, in which some machine is always starting, for one that is stuck.
	longestWait    = describe("berth_cluster_longest_wait_seconds", "How long the object that has waited longest has been waiting, or 0.", "wait")
	infraReachable = describe("berth_cluster_infra_reachable", "0 while a machine or a bridge cannot use its infra cluster. Their other conditions are then out of date.")
)

// tally counts the objects that wait for one thing.
type tally struct {
	count int
	since time.Time
}

func (t *tally) add(since metav1.Time) {
	if t.count++; t.count == 1 || since.Time.Before(t.since) {
		t.since = since.Time
	}
}

// addIfFalse counts an object whose condition is false, with one of the reasons if any are given.
func (t *tally) addIfFalse(obj report.Object, conditionType string, reasons ...string) {
	c := meta.FindStatusCondition(obj.GetConditions(), conditionType)
	if c != nil && c.Status == metav1.ConditionFalse && (len(reasons) == 0 || slices.Contains(reasons, c.Reason)) {
		t.add(c.LastTransitionTime)
	}
}

func (t *tally) addUnlessReady(obj report.Object) {
	switch c := meta.FindStatusCondition(obj.GetConditions(), clusterv1.ReadyCondition); {
	case c == nil:
		t.add(obj.GetCreationTimestamp())
	case c.Status != metav1.ConditionTrue:
		t.add(c.LastTransitionTime)
	}
}

func (c *cluster) reportWait(wait string, t tally) {
	var longest time.Duration
	if t.count > 0 {
		longest = max(0, c.now.Sub(t.since))
	}
	c.gauge(longestWait, longest.Seconds(), wait)
}

func (c *cluster) reportInfra() {
	var cutOff tally
	for _, machine := range c.machines {
		cutOff.addIfFalse(machine, infrav1.InfraReachableCondition)
	}
	for _, bridge := range c.bridges {
		cutOff.addIfFalse(bridge, infrav1.InfraReachableCondition)
	}
	c.gauge(infraReachable, float64(1-min(cutOff.count, 1)))
	c.reportWait("infra", cutOff)
}
