package network_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

// addInherited makes a Service as cloud-provider-kubevirt leaves it, on both sides.
func (f *fixture) addInherited(name, cluster string) (balancer, *corev1.Service) {
	b := f.addService(name, func(s *corev1.Service) {
		s.Finalizers, s.Spec.LoadBalancerIP = []string{"service.kubernetes.io/load-balancer-cleanup"}, "203.0.113.7"
	})
	infra := b.infraName()
	infra.Labels = map[string]string{clusterv1.ClusterNameLabel: cluster, infrav1.TenantServiceNameLabel: name, infrav1.TenantServiceNamespaceLabel: f.tenantNamespace}
	infra.Annotations = map[string]string{"metal.example.com/pool": "chosen-by-the-tenant"}
	infra.Spec = corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerIP: "203.0.113.7", Selector: map[string]string{infrav1.RoleLabel: "worker", clusterv1.ClusterNameLabel: cluster},
		Ports: []corev1.ServicePort{{Name: "web", Port: 80, TargetPort: intstr.FromInt32(b.service.Spec.Ports[0].NodePort)}},
	}
	f.Infra.Create(f.T, infra)
	address := []corev1.LoadBalancerIngress{{IP: "203.0.113.7"}}
	b.assign(address...)
	b.edit(func(s *corev1.Service) { s.Status.LoadBalancer.Ingress = address })
	return b, infra
}

func TestTheServicesOfCloudProviderKubevirtAreAdoptedOnceItHasStopped(t *testing.T) {
	f := prepare(env.SerialFixture(t))
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "cloud-controller-manager"}, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new("kccm"), RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(3600)),
	}}
	f.Tenant.Create(t, lease)
	defer f.Delete(f.Tenant, lease)
	f.addWorker("host-a", "10.0.0.1")
	web, before := f.addInherited("web", "c")
	leaving, _ := f.addInherited("leaving", "c")
	f.Delete(f.Tenant, leaving.service)
	foreign, _ := f.addInherited("foreign", "kubernetes")
	fresh := f.addService("fresh")
	endpoints := &corev1.Endpoints{ObjectMeta: web.infraName().ObjectMeta} //nolint:staticcheck // Kubernetes still writes them.
	f.Infra.Create(t, endpoints)
	for _, manager := range []string{"endpointslice-controller.k8s.io", "kubevirt-eps-controller", "example.com"} {
		f.Infra.Create(t, &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
			Namespace: f.infraNamespace, GenerateName: "old-", Labels: map[string]string{discoveryv1.LabelServiceName: before.Name, discoveryv1.LabelManagedBy: manager},
		}})
	}
	f.infraCluster.Spec.TenantLoadBalancers = &infrav1.TenantLoadBalancers{LoadBalancerClass: "example.com/new"}
	f.create()

	f.await(infrav1.ReasonOtherControllerRunning, "kube-system/cloud-controller-manager")
	f.Expect(web.infra()).To(HaveField("Labels", before.Labels))
	f.Expect(web.tenant()).To(And(HaveField("Finalizers", HaveLen(1)), HaveField("Status.Conditions", BeEmpty())))
	f.Expect(f.Exists(f.Infra, fresh.infraName())).To(BeFalse())
	f.Expect(f.Exists(f.Infra, leaving.infraName())).To(BeTrue())

	f.Skip(time.Hour, f.infraCluster)
	web.awaitTold(infrav1.ReasonServed, "203.0.113.7")
	f.Expect(web.awaitInfra()).To(And(HaveField("UID", before.UID), HaveField("Annotations", HaveKey("metal.example.com/pool")), HaveField("Spec", And(
		HaveField("ClusterIP", before.Spec.ClusterIP), HaveField("Ports", before.Spec.Ports), HaveField("LoadBalancerIP", "203.0.113.7"),
		HaveField("LoadBalancerClass", BeNil()), HaveField("Selector", BeEmpty())))))
	f.Eventually(web.slices).Should(ConsistOf(
		HaveField("Labels", HaveKeyWithValue(discoveryv1.LabelManagedBy, "example.com")), HaveField("Endpoints", HaveLen(1))))
	f.Expect(f.Exists(f.Infra, endpoints)).To(BeFalse())
	f.Eventually(web.tenant).Should(HaveField("Finalizers", BeEmpty()))
	fresh.awaitInfra()
	f.AwaitGone(f.Tenant, leaving.service)
	f.Expect(f.Exists(f.Infra, leaving.infraName())).To(BeFalse())

	foreign.awaitTold(infrav1.ReasonNameTaken, "set its label "+clusterv1.ClusterNameLabel+" to c")
	f.Expect(foreign.tenant()).To(haveAddress("203.0.113.7"))
	relabelled := foreign.infraName()
	f.Expect(controllertest.Read(f.Fixture, f.Infra, relabelled)()).To(HaveField("Spec.Selector", HaveLen(2)))
	f.Edit(f.Infra, relabelled, func() { relabelled.Labels[clusterv1.ClusterNameLabel] = "c" })
	foreign.awaitTold(infrav1.ReasonServed, "203.0.113.7")
}
