package guest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAnUnchangedStatusIsReportedAgainOnceItIsOld(t *testing.T) {
	g := NewWithT(t)
	for age, reported := range map[time.Duration]bool{0: false, statusReport: true} {
		then := metav1.NewTime(time.Now().Add(-age))
		last := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: then, LastTransitionTime: then}
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{last}}}
		setCondition(node, corev1.NodeReady, corev1.ConditionTrue, "KubeletReady")
		g.Expect(node.Status.Conditions[0].LastHeartbeatTime.After(then.Time)).To(Equal(reported), "after %s", age)
		g.Expect(node.Status.Conditions[0].LastTransitionTime).To(Equal(then))
	}
}
