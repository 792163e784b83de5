package doctor_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/doctor"
)

func TestMachinesWithTheSameTroubleShareAFinding(t *testing.T) {
	g := NewWithT(t)
	namespace := server.Namespace(t)
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: "shop"}}
	}
	machines := func(condition, reason, message string, names ...string) {
		for _, name := range names {
			machine := &infrav1.KubevirtMachine{ObjectMeta: named(name)}
			server.Create(t, machine)
			machine.Status.Conditions = []metav1.Condition{
				{Type: condition, Status: metav1.ConditionFalse, Reason: reason, Message: message, LastTransitionTime: metav1.Now()},
			}
			g.Expect(server.Client.Status().Update(t.Context(), machine)).To(Succeed())
		}
	}
	server.Create(t, &infrav1.KubevirtCluster{ObjectMeta: named("shop")})
	machines("VMLiveMigratable", "Bound", "use another network", "a", "b", "c", "d", "e")
	machines("VMLiveMigratable", "Bound", "use another class", "f")
	machines(clusterv1.ReadyCondition, "Bound", "use another class", "g", "h")

	findings := examine(t, server.Config, namespace)

	subject := "Cluster " + namespace + "/shop"
	var ofMachines []doctor.Finding
	g.Expect(findings).To(ContainElement(HaveField("Text", HavePrefix("KubevirtMachine")), &ofMachines))
	g.Expect(ofMachines).To(Equal([]doctor.Finding{
		{Subject: subject, Severity: doctor.Warning, Text: "KubevirtMachines a, b, c and 2 more: VMLiveMigratable is false (Bound)", Remedy: "use another network"},
		{Subject: subject, Severity: doctor.Warning, Text: "KubevirtMachine f: VMLiveMigratable is false (Bound)", Remedy: "use another class"},
		{Subject: subject, Severity: doctor.Broken, Text: "KubevirtMachines g, h: Ready is false (Bound)", Remedy: "use another class"},
	}))
}
