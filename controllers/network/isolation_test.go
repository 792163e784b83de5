package network_test

import (
	"testing"

	. "github.com/onsi/gomega"
	networkingv1 "k8s.io/api/networking/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

func isolated(t *testing.T) *fixture {
	f := prepare(env.Fixture(t))
	f.infraCluster.Spec.Isolation = &infrav1.Isolation{}
	f.create().Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonPolicyApplied, "all private ranges")
	return f
}

func (f *fixture) policiesIn(namespace string) func() ([]networkingv1.NetworkPolicy, error) {
	return func() ([]networkingv1.NetworkPolicy, error) {
		var list networkingv1.NetworkPolicyList
		err := f.Infra.Client.List(f.T.Context(), &list, client.InNamespace(namespace))
		return list.Items, err
	}
}

func TestThePolicyIsThereBeforeAnyVMAndIsRepaired(t *testing.T) {
	f := isolated(t)
	policies, err := f.policiesIn(f.infraNamespace)()
	f.Expect(policies, err).To(HaveLen(1))
	policy, wanted := &policies[0], policies[0].Spec.DeepCopy()

	f.Edit(f.Infra, policy, func() { policy.Spec.Ingress = []networkingv1.NetworkPolicyIngressRule{{}} })
	f.Eventually(f.policiesIn(f.infraNamespace)).Should(ConsistOf(HaveField("Spec", *wanted)))
	f.Delete(f.Infra, policy)
	f.Eventually(f.policiesIn(f.infraNamespace)).Should(ConsistOf(HaveField("Spec", *wanted)))

	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.Isolation = nil })
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.infraCluster)).Should(And(HaveField("Finalizers", BeEmpty()), HaveField("Status.Conditions", BeEmpty())))
	f.Expect(f.policiesIn(f.infraNamespace)()).To(BeEmpty())
}

func TestEachNamespaceOfVMsHasAPolicyUntilTheClusterGoes(t *testing.T) {
	f := isolated(t)
	second := f.Infra.Namespace(t)
	first := f.addWorker("host-a", "10.0.0.1")
	f.addWorker("host-a", "10.0.0.2", func(w *worker) {
		w.vmi.Namespace, w.machine.Annotations[infrav1.InfraNamespaceAnnotation] = second, second
	})
	admitsBoth := ConsistOf(HaveField("Spec.Ingress", ContainElement(HaveField("From", ContainElement(
		HaveField("NamespaceSelector.MatchExpressions", ConsistOf(HaveField("Values", ConsistOf(f.infraNamespace, second)))))))))
	f.Eventually(f.policiesIn(second)).Should(admitsBoth)
	f.Eventually(f.policiesIn(f.infraNamespace)).Should(admitsBoth)

	f.Delete(f.Management, first.machine)
	f.Eventually(f.policiesIn(f.infraNamespace)).Should(BeEmpty())
	f.Delete(f.Management, f.infraCluster)
	f.AwaitGone(f.Management, f.infraCluster)
	f.Expect(f.policiesIn(second)()).To(BeEmpty())
}

func TestWhatThePolicyDoesNotCoverIsReported(t *testing.T) {
	f := isolated(t)
	f.addWorker("host-a", "11.0.0.1")
	f.Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonRangesIncomplete, "11.0.0.1", "infraRanges")
	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.Isolation.InfraRanges = []string{"11.0.0.1/16"} })
	f.Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonPolicyApplied)

	far := f.addWorker("host-a", "11.0.0.2", func(w *worker) { record.Infra{UID: "another"}.Write(w.machine) })
	f.Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonMachineElsewhere, far.machine.Name)
	f.Delete(f.Management, far.machine)
	f.Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonPolicyApplied)
}

func TestASpecThatCannotWorkIsRefused(t *testing.T) {
	f := env.Fixture(t)
	for cause, spec := range map[string]infrav1.KubevirtClusterSpec{
		"must be a CIDR":           {Isolation: &infrav1.Isolation{InfraRanges: []string{"10.0.0.0"}}},
		"not all addresses":        {Isolation: &infrav1.Isolation{InfraRanges: []string{"0.0.0.0/0"}}},
		"only the pod network":     {TenantLoadBalancers: &infrav1.TenantLoadBalancers{Backends: infrav1.BackendsSelector, Network: "lan"}},
		"allowedAnnotations[0] in": {TenantLoadBalancers: &infrav1.TenantLoadBalancers{AllowedAnnotations: []string{"*.example.com/pool"}}},
	} {
		f.Expect(f.Management.Client.Create(t.Context(), &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c"), Spec: spec})).To(MatchError(ContainSubstring(cause)))
	}
}

func TestTalossProviderReachesTheMachinesThatItBootstraps(t *testing.T) {
	f := isolated(t)
	admitsTalos := ConsistOf(HaveField("Spec.Ingress", ContainElement(HaveField("Ports", ContainElement(HaveField("Port.IntVal", int32(50000)))))))
	f.Expect(f.policiesIn(f.infraNamespace)()).NotTo(admitsTalos)
	f.Edit(f.Management, f.cluster, func() {
		f.cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: "controlplane.cluster.x-k8s.io", Kind: "TalosControlPlane", Name: "c"}
	})
	f.Eventually(f.policiesIn(f.infraNamespace)).Should(admitsTalos)
}
