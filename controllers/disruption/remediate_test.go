package disruption_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestAVMThatWouldLoseItsStateIsReportedUntilAHealthCheckCoversIt(t *testing.T) {
	m := setup(t, defaults).add("m", bridged, containerDisk)
	m.addHealthCheck("other-cluster", "d", everyMachine)
	m.addHealthCheck("other-pool", "c", map[string]string{"pool": "gpu"})
	m.evict()
	m.await(infrav1.ReasonRemediationBlocked, "container disk os", "no MachineHealthCheck")
	m.expectUndisturbed()

	m.addHealthCheck("all", "c", everyMachine)
	m.await(infrav1.ReasonRemediating, "MachineHealthCheck all", "container disk os")
	m.Expect(m.markedForRemediation()).To(BeTrue())
	m.Expect(m.cordoned()).To(BeFalse())

	m.moveTo("host-a")
	m.await(infrav1.ReasonInterrupted)
	m.expectUndisturbed()
}

func TestAVMWithAHostBoundDiskIsRemediated(t *testing.T) {
	f := setup(t, defaults)
	f.addHealthCheck("all", "c", everyMachine)
	claim := f.BoundClaim(f.infra, f.infraNamespace, "local", corev1.ReadWriteMany, corev1.LabelTopologyZone, "a")
	m := f.add("m", with(controllertest.ClaimVolume(claim, false)))
	m.evict()
	m.await(infrav1.ReasonRemediating, claim+" of class local")
	m.Expect(m.migrations()).To(BeEmpty())
}

func TestARemediationThatNobodyWouldCarryOutIsNotAskedFor(t *testing.T) {
	f := setup(t, neverMigrate)
	f.addHealthCheck("all", "c", everyMachine)
	exempt := f.add("exempt", containerDisk, func(m *member) {
		m.owner.Annotations = map[string]string{clusterv1.MachineSkipRemediationAnnotation: ""}
	})
	for words, m := range map[string]*member{
		"skip-remediation: remove that, or delete the Machine":                          exempt,
		"no owner that would make another: add a machine in its place, and then delete": f.add("single", containerDisk, func(m *member) { m.owner.OwnerReferences = nil }),
	} {
		m.evict()
		m.await(infrav1.ReasonRemediationBlocked, words)
		m.expectUndisturbed()
	}

	f.Edit(f.Management, exempt.owner, func() { exempt.owner.Annotations = nil })
	exempt.await(infrav1.ReasonRemediating)
}

func TestAControlPlaneMachineRestartsOnlyWithStableAddresses(t *testing.T) {
	m := setup(t, defaults).add("m", controlPlane, bridged)
	m.addHealthCheck("all", "c", everyMachine)
	m.evict()
	m.await(infrav1.ReasonRemediating, "etcd", "stableAddresses")

	m.setPolicy(infrav1.EvacuationPolicy{StableAddresses: new(true)})
	m.completeRestart()
	m.expectUndisturbed()
}
