package doctor_test

import (
	"fmt"
	"testing"
	"time"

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
		{Subject: subject, Severity: doctor.Warning, Text: "KubevirtMachines a, b, c and 2 more: VMLiveMigratable is false (Bound)", Remedy: "use another network",
			Objects: []string{"KubevirtMachine/a", "KubevirtMachine/b", "KubevirtMachine/c", "KubevirtMachine/d", "KubevirtMachine/e"}},
		{Subject: subject, Severity: doctor.Warning, Text: "KubevirtMachine f: VMLiveMigratable is false (Bound)", Remedy: "use another class",
			Objects: []string{"KubevirtMachine/f"}},
		{Subject: subject, Severity: doctor.Broken, Text: "KubevirtMachines g, h: Ready is false (Bound)", Remedy: "use another class",
			Objects: []string{"KubevirtMachine/g", "KubevirtMachine/h"}},
	}))
}

// falseFor returns a status with a condition that has been false for some time.
func falseFor(condition, reason, message string, lasted time.Duration) string {
	return fmt.Sprintf(`conditions: [{type: %s, status: "False", reason: %s, message: %q, lastTransitionTime: %q}]`,
		condition, reason, message, time.Now().Add(-lasted).Format(time.RFC3339))
}

func TestAFalseConditionIsJudgedByWhatItMeansForItsObject(t *testing.T) {
	const (
		plain         = "virtualMachineTemplate: {spec: {template: {}}}"
		annotated     = "virtualMachineTemplate: {spec: {template: {metadata: {annotations: {kubevirt.io/allow-pod-bridge-network-live-migration: ''}}}}}"
		joined, fresh = "nodeupdated: true, ", "nodeupdated: false, "
	)
	pinned := falseFor("VMLiveMigratable", "InterfaceNotLiveMigratable", "", 0)
	g, namespace := NewWithT(t), server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""))
	rows := map[string]struct {
		spec, status string
		want         doctor.Severity
	}{
		"starting":        {plain, fresh + falseFor("Ready", "VMNotReady", "", 20*time.Minute), doctor.Waiting},
		"never-starting":  {plain, fresh + falseFor("Ready", "VMNotReady", "", time.Hour), doctor.Broken},
		"refused":         {plain, fresh + falseFor("Ready", "VMCreateFailed", "", 0), doctor.Broken},
		"lost":            {plain, joined + falseFor("Ready", "VMNotReady", "", 0), doctor.Broken},
		"deleting":        {plain, joined + falseFor("Ready", "Deleting", "", time.Minute), doctor.Waiting},
		"never-deleting":  {plain, joined + falseFor("Ready", "Deleting", "", 20*time.Minute), doctor.Broken},
		"pinned":          {plain, joined + pinned, doctor.Fine},
		"meant-to-move":   {annotated, joined + pinned, doctor.Warning},
		"must-move":       {plain + ", evacuation: {liveMigration: Required}", joined + pinned, doctor.Warning},
		"told-never-move": {annotated + ", evacuation: {liveMigration: Never}", joined + pinned, doctor.Fine},
	}
	for name, row := range rows {
		apply(t, namespace, ours("KubevirtMachine", name, "", row.spec, "ready: false, "+row.status))
	}
	findings := examine(t, server.Config, namespace)
	for name, row := range rows {
		g.Expect(about(findings, "KubevirtMachine/"+name)).To(ConsistOf(HaveField("Severity", row.want)), name)
	}
}

func TestATenantThatDoesNotAnswerIsBrokenOnlyOnceItHasHadANode(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""), ours("StorageBridge", "shop", "", "clusterName: shop", ""))
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Waiting, "nothing has reconciled"))
	apply(t, namespace, ours("StorageBridge", "shop", "", "clusterName: shop", falseFor("Ready", "WaitingForTenant", "", time.Minute)))
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Waiting, "WaitingForTenant"))
	apply(t, namespace, ours("KubevirtMachine", "first", "", "", "ready: true, nodeupdated: true"))
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Broken, "WaitingForTenant"))
}

func TestAClassWithoutAWorkerIsAWarningOnlyIfItIsTheDefault(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""))
	for defaultClass, want := range map[string]doctor.Severity{"replicated": doctor.Fine, "far": doctor.Warning} {
		apply(t, namespace, ours("StorageBridge", "shop", "", "clusterName: shop",
			"defaultClass: "+defaultClass+", "+falseFor("ClassesUsable", "NoWorkerInZone", "no worker is certain to be in a zone of the class far (zone-c)", 0)))
		g.Expect(about(examine(t, server.Config, namespace), "StorageBridge/shop")).To(ConsistOf(HaveField("Severity", want)))
	}
}

func TestAClassFollowsAVMIfABridgeSaysSo(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""), `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: odd}, provisioner: example.com/disk}`)
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Fine, "no StorageBridge asks for one"))
	apply(t, namespace, ours("StorageBridge", "shop", "", "clusterName: shop", ""))
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Broken, "no StorageClass can follow"))
	apply(t, namespace, ours("StorageBridge", "shop", "", "clusterName: shop, overrides: [{infraClass: odd, reach: Anywhere}]", ""))
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Fine, "1 of 1 StorageClasses can follow"))
}

func TestAHostWithoutAZoneIsAWarningOnlyBesideOneWith(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	apply(t, namespace, `{apiVersion: v1, kind: Node, metadata: {name: plain, labels: {kubevirt.io/schedulable: "true"}}}`)
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Fine, "1 hosts are in 0 zones"))
	apply(t, namespace, zonedHost)
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Warning, "have no zone, so no zonal machine runs on them: plain"))
}

func TestATemplatesUnknownKeysAreNamedAndALongWaitForATurnIsNoTrouble(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""),
		ours("KubevirtMachineTemplate", "misspelt", "", "template: {spec: {}}", falseFor("Ready", "UnknownKeys", "KubeVirt does not know spec.runStrategi", 0)),
		ours("KubevirtMachineTemplate", "inferred", "", "template: {spec: {}}", falseFor("Ready", "CapacityUnknown", "", 0)),
		ours("StorageBridge", "shop", "", "clusterName: shop", falseFor("DriverUpToDate", "WaitingForTurn", "", time.Hour)))
	findings := examine(t, server.Config, namespace)
	g.Expect(about(findings, "KubevirtMachineTemplate/misspelt")).To(ConsistOf(
		And(HaveField("Severity", doctor.Warning), HaveField("Remedy", ContainSubstring("spec.runStrategi")))))
	g.Expect(about(findings, "KubevirtMachineTemplate/inferred")).To(BeEmpty())
	g.Expect(about(findings, "StorageBridge/shop")).To(ConsistOf(HaveField("Severity", doctor.Waiting)))
}

func TestABridgesNameThatMatchesNoClassIsNamed(t *testing.T) {
	namespace := server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""), ours("StorageBridge", "shop", "", "clusterName: shop, defaultClass: nsf",
		falseFor(infrav1.ClassRulesMatchedCondition, infrav1.ReasonNoSuchClass, "spec.defaultClass has nsf", 0)))
	NewWithT(t).Expect(about(examine(t, server.Config, namespace), "StorageBridge/shop")).To(find(doctor.Warning, "spec.defaultClass has nsf"))
}

func TestAnObjectsOwnCredentialIsTried(t *testing.T) {
	namespace := server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""),
		ours("KubevirtMachine", "worker", "", "infraClusterSecretRef: {name: of-machine}", ""),
		ours("KubevirtMachineTemplate", "workers", "", "template: {spec: {infraClusterSecretRef: {name: of-template}}}", ""))
	NewWithT(t).Expect(examine(t, server.Config, namespace)).To(And(
		find(doctor.Broken, "of-machine does not exist"), find(doctor.Broken, "of-template does not exist")))
}

func TestARolloutIsNoTroubleWhileItsTurnHasTime(t *testing.T) {
	for failed, severity := range map[bool]doctor.Severity{false: doctor.Waiting, true: doctor.Broken} {
		namespace := server.Namespace(t)
		turn := fmt.Sprintf(`, driver: {turn: {startTime: "2026-01-01T00:00:00Z", failed: %t}}`, failed)
		apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""),
			ours("StorageBridge", "shop", "", "clusterName: shop", falseFor("Ready", "RollingOut", "", time.Hour)+turn))
		NewWithT(t).Expect(about(examine(t, server.Config, namespace), "StorageBridge/shop")).To(ConsistOf(HaveField("Severity", severity)))
	}
}
