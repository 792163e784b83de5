// Package drain decides which of a Node's Pods go next, by the labels and MachineDrainRules that Cluster API's own drain
// follows. That one evicts by name alone, and so can hit a StatefulSet's next Pod on another Node.
package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Rules are those for one machine. The first that selects a Pod decides.
type Rules []rule

type rule struct {
	clusterv1.MachineDrainRuleDrainConfig
	pods []pair
}

// pair selects an object by its own labels and by those of its Cluster or namespace.
type pair struct{ own, parent labels.Selector }

func newPair(own, parent *metav1.LabelSelector) (pair, error) {
	everything := &metav1.LabelSelector{}
	first, firstErr := metav1.LabelSelectorAsSelector(cmp.Or(own, everything))
	second, secondErr := metav1.LabelSelectorAsSelector(cmp.Or(parent, everything))
	return pair{first, second}, cmp.Or(firstErr, secondErr)
}

// selects is also true if there are no pairs.
func selects(pairs []pair, own, parent labels.Set) bool {
	return len(pairs) == 0 || slices.ContainsFunc(pairs, func(p pair) bool { return p.own.Matches(own) && p.parent.Matches(parent) })
}

// RulesFor returns those of a namespace's rules that select the machine.
func RulesFor(all []clusterv1.MachineDrainRule, machine, cluster metav1.Object) (rules Rules, _ error) {
	slices.SortFunc(all, func(a, b clusterv1.MachineDrainRule) int { return cmp.Compare(a.Name, b.Name) })
	for _, r := range all {
		var machines, pods []pair
		var invalid error
		for _, s := range r.Spec.Machines {
			p, err := newPair(s.Selector, s.ClusterSelector)
			machines, invalid = append(machines, p), cmp.Or(invalid, err)
		}
		for _, s := range r.Spec.Pods {
			p, err := newPair(s.Selector, s.NamespaceSelector)
			pods, invalid = append(pods, p), cmp.Or(invalid, err)
		}
		if invalid != nil {
			return nil, fmt.Errorf("MachineDrainRule %s: %w", r.Name, invalid)
		}
		if selects(machines, machine.GetLabels(), cluster.GetLabels()) {
			rules = append(rules, rule{r.Spec.Drain, pods})
		}
	}
	return rules, nil
}

// Pod is one that the drain waits for. Unless it is to be evicted, it ends by itself.
type Pod struct {
	*corev1.Pod
	Evict bool
}

// Next returns the Pods of the lowest order that are still there, and counts the others. A kubelet that is gone will never
// confirm the end of a Pod.
func (r Rules) Next(pods []corev1.Pod, namespaces []corev1.Namespace, kubeletGone bool) (batch []Pod, later int) {
	labelsOf := map[string]labels.Set{}
	for _, namespace := range namespaces {
		labelsOf[namespace.Name] = namespace.Labels
	}
	var lowest int32
	for i := range pods {
		pod := &pods[i]
		how := r.decide(pod, labelsOf[pod.Namespace])
		if how.Behavior == clusterv1.MachineDrainRuleDrainBehaviorSkip || kubeletGone && pod.DeletionTimestamp != nil {
			continue
		}
		order := ptr.Deref(how.Order, 0)
		if len(batch) == 0 || order < lowest {
			batch, later, lowest = nil, later+len(batch), order
		}
		if order > lowest {
			later++
		} else {
			batch = append(batch, Pod{pod, pod.DeletionTimestamp == nil && how.Behavior != clusterv1.MachineDrainRuleDrainBehaviorWaitCompleted})
		}
	}
	return batch, later
}

func (r Rules) decide(pod *corev1.Pod, namespace labels.Set) (how clusterv1.MachineDrainRuleDrainConfig) {
	owner, label := metav1.GetControllerOf(pod), strings.ToLower(pod.Labels[clusterv1.PodDrainLabel])
	switch {
	case IsStatic(pod), owner != nil && owner.Kind == "DaemonSet", label == "skip", pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		how.Behavior = clusterv1.MachineDrainRuleDrainBehaviorSkip
	case label == "wait-completed", label == "waitcompleted":
		how.Behavior = clusterv1.MachineDrainRuleDrainBehaviorWaitCompleted
	default:
		if i := slices.IndexFunc(r, func(r rule) bool { return selects(r.pods, pod.Labels, namespace) }); i >= 0 {
			how = r[i].MachineDrainRuleDrainConfig
		}
	}
	return how
}

// IsStatic is true of a Pod that a kubelet runs from a file.
func IsStatic(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}
