package disruption_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestKubeVirtIsRemindedOfAFencedVMIUntilItsExpectationsHaveRunOut(t *testing.T) {
	m, host := setupIn(env.SerialFixture(t), defaults).addOnOwnHost(withVolume)
	vmi := controllertest.Read(m.Fixture, m.infra, m.vmi)
	changed := HaveField("Finalizers", ContainElement(metav1.FinalizerDeleteDependents))
	// This plays the garbage collector too.
	keepVMI := func() {
		m.Edit(m.infra, m.vmi, func() { m.vmi.Finalizers = []string{kubevirtv1.VirtualMachineInstanceFinalizer} })
	}
	keepVMI()
	m.fallSilent(host)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostNotReady)
	m.Edit(m.infra, m.vmi, func() { m.vmi.Status.Phase = kubevirtv1.Failed })
	m.Expect(m.infra.Client.Delete(t.Context(), m.vmi)).To(Succeed())
	m.Skip(time.Minute, m.machine)
	m.Consistently(vmi).ShouldNot(changed, "its guest may still write")

	m.taint(host)
	m.Eventually(vmi).Should(changed)
	keepVMI()
	m.Consistently(vmi).ShouldNot(changed, "one reminder must not bring the next")

	m.Skip(5*time.Minute, m.machine)
	m.Eventually(vmi).Should(changed)
	keepVMI()
	m.Skip(time.Hour, m.machine)
	m.Consistently(vmi).ShouldNot(changed, "something else holds the VMI")
}
