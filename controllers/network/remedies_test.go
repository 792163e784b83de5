package network_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func withPorts(first, last int32) func(*corev1.Service) {
	return func(s *corev1.Service) {
		s.Spec.Ports = nil
		for port := first; port <= last; port++ {
			s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", port), Port: port})
		}
	}
}

func TestAServiceOverALimitIsServedOnceAnotherMakesRoom(t *testing.T) {
	f := setup(t, infrav1.TenantLoadBalancers{MaxServices: new(int32(2)), MaxPorts: new(int32(2))})
	wide := f.addService("wide", withPorts(1, 2))
	wide.awaitInfra()
	second := f.addService("second")
	second.awaitTold(infrav1.ReasonOverLimit, "remove some")
	wide.edit(func(s *corev1.Service) { s.Spec.Ports = s.Spec.Ports[:1] })
	second.awaitInfra()

	third := f.addService("third")
	third.awaitTold(infrav1.ReasonOverLimit, "delete one")
	f.Delete(f.Tenant, wide.service)
	third.awaitInfra()
	f.await(infrav1.ReasonServed)
}

func TestAServiceWithTooManyPortsIsServedOnceItIsSplit(t *testing.T) {
	f := setup(t, defaults)
	wide := f.addService("wide", withPorts(1, 101))
	wide.awaitTold(infrav1.ReasonInvalidService, "split the Service")
	wide.edit(func(s *corev1.Service) { s.Spec.Ports = s.Spec.Ports[:100] })
	f.addService("rest", withPorts(101, 101)).awaitInfra()
	f.Eventually(wide.slices).Should(ConsistOf(HaveField("Ports", HaveLen(100))))
	f.await(infrav1.ReasonServed)
}

func TestAServiceWhoseInfraNameIsTakenIsServedOnceItIsCreatedAnew(t *testing.T) {
	f := prepare(env.Fixture(t))
	old := f.addService("web")
	theirs := old.infraName()
	theirs.Spec.Ports = []corev1.ServicePort{{Port: 80}}
	f.Infra.Create(t, theirs)
	f.infraCluster.Spec.TenantLoadBalancers = new(defaults)
	f.create()
	old.awaitTold(infrav1.ReasonNameTaken, "create this Service anew, which gives it another address")
	f.Delete(f.Tenant, old.service)
	f.addService("web").awaitInfra()
	f.await(infrav1.ReasonServed)
	f.Expect(old.infra()).To(HaveField("ResourceVersion", theirs.ResourceVersion))
}

func TestThePolicyIsMadeOnceTheOwnerHasRemovedWhatHadItsName(t *testing.T) {
	f := isolated(t)
	policies, err := f.policiesIn(f.infraNamespace)()
	f.Expect(policies, err).To(HaveLen(1))
	theirs := &policies[0]
	f.Edit(f.Infra, theirs, func() { theirs.Labels = nil })
	f.Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonNameTaken, "have the owner remove it")
	f.Delete(f.Infra, theirs)
	f.Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonPolicyApplied)
	f.Expect(f.policiesIn(f.infraNamespace)()).To(ConsistOf(HaveField("Labels", HaveKey(infrav1.ClusterID))))
}
