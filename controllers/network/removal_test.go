package network_test

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestNothingIsLeftWhenAServiceOrItsTypeGoes(t *testing.T) {
	f := setup(t, defaults)
	deleted, retyped := f.addService("deleted"), f.addService("retyped")
	infra := deleted.awaitInfra()
	f.Eventually(deleted.slices).Should(ConsistOf(HaveField("OwnerReferences", ConsistOf(HaveField("UID", infra.UID)))))
	retyped.assign(corev1.LoadBalancerIngress{IP: "203.0.113.1"})
	retyped.awaitTold(infrav1.ReasonServed, "203.0.113.1")

	f.Delete(f.Tenant, deleted.service)
	again := f.addService("deleted")
	retyped.edit(func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeNodePort })
	f.AwaitGone(f.Infra, deleted.infraName())
	f.AwaitGone(f.Infra, retyped.infraName())
	f.Eventually(retyped.tenant).Should(HaveField("Status", corev1.ServiceStatus{}))
	again.awaitInfra()
}

func TestNothingIsDeletedOnAFailedRead(t *testing.T) {
	f := setup(t, defaults)
	web := f.addService("web")
	web.awaitTold(infrav1.ReasonWaitingForAddress, "")
	mend := failing(&f.tenantFault, http.StatusInternalServerError, func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/services/web") })
	f.Delete(f.Tenant, web.service)
	f.await(infrav1.ReasonRetrying, "reading the tenant's Service")
	f.Expect(f.Exists(f.Infra, web.infraName())).To(BeTrue())
	mend()
	f.AwaitGone(f.Infra, web.infraName())
}

func TestAClusterTakesItsOwnLoadBalancersAlongThoughItsTenantIsDown(t *testing.T) {
	f := setup(t, defaults)
	infra := f.addService("web").awaitInfra()
	like := func(name string, changed labels.Set, without string) *corev1.Service {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: f.infraNamespace, Name: name, Labels: labels.Merge(infra.Labels, changed)}}
		delete(service.Labels, without)
		service.Spec.Ports = []corev1.ServicePort{{Port: 80}}
		f.Infra.Create(t, service)
		return service
	}
	others := []*corev1.Service{
		like("namesake", labels.Set{infrav1.ClusterID: "another"}, ""), like("unadopted", nil, infrav1.ClusterID), like("c-lb", nil, infrav1.TenantServiceNameLabel),
	}
	f.Edit(f.Infra, infra, func() { infra.Finalizers = []string{"example.com/balancer"} })

	f.cutOffTenant()
	f.Delete(f.Management, f.cluster, f.infraCluster)
	f.await(clusterv1.DeletingReason, infra.Name)
	f.Edit(f.Infra, infra, func() { infra.Finalizers = nil })
	f.AwaitGone(f.Management, f.infraCluster)
	f.Expect(f.Exists(f.Infra, infra)).To(BeFalse())
	for _, other := range others {
		f.Expect(f.Exists(f.Infra, other)).To(BeTrue(), other.Name)
	}
}

func TestDeletingACopyOfTheKubevirtClusterSparesTheOriginalsLoadBalancers(t *testing.T) {
	f := setup(t, defaults)
	infra := f.addService("web").awaitInfra()
	f.await(infrav1.ReasonServed)
	copied := f.infraCluster.DeepCopy()
	copied.Name, copied.ResourceVersion = "copy", ""
	f.Management.Create(t, copied)
	f.Delete(f.Management, copied)
	f.AwaitGone(f.Management, copied)
	f.Expect(controllertest.Read(f.Fixture, f.Infra, infra.DeepCopy())()).To(HaveField("UID", infra.UID))
}

func TestTurningThemOffRemovesEveryTrace(t *testing.T) {
	f := setup(t, defaults)
	web := f.addService("web")
	web.assign(corev1.LoadBalancerIngress{IP: "203.0.113.1"})
	web.awaitTold(infrav1.ReasonServed, "203.0.113.1")

	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers = nil })
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.infraCluster)).Should(And(HaveField("Finalizers", BeEmpty()), HaveField("Status.Conditions", BeEmpty())))
	f.Expect(f.Exists(f.Infra, web.infraName())).To(BeFalse())
	f.Expect(web.tenant()).To(HaveField("Status", corev1.ServiceStatus{}))
}

func TestACredentialThatCouldNeverMakeAnythingDoesNotHoldUpTheDeletion(t *testing.T) {
	f := prepare(env.Fixture(t))
	failing(&f.infraFault, http.StatusForbidden, func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/apis/") })
	f.infraCluster.Spec.TenantLoadBalancers, f.infraCluster.Spec.Isolation = new(defaults), &infrav1.Isolation{}
	f.create().await(infrav1.ReasonPermissionDenied, "endpointslices")
	f.Await(f.infraCluster, infrav1.IsolatedCondition, infrav1.ReasonPermissionDenied, "networkpolicies")
	f.Delete(f.Management, f.infraCluster)
	f.AwaitGone(f.Management, f.infraCluster)
}
