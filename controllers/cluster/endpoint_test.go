package cluster_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/testenv"
)

func TestWhatTheEndpointLacksComesFromTheService(t *testing.T) {
	type endpoint = infrav1.APIEndpoint
	for name, row := range map[string]struct {
		serviceType corev1.ServiceType
		given       endpoint
		want        func(*corev1.Service) endpoint
		ports       int
	}{
		"nothing given": {"", endpoint{}, func(s *corev1.Service) endpoint { return endpoint{Host: s.Spec.ClusterIP, Port: 6443} }, 1},
		"a port":        {"", endpoint{Port: 443}, func(s *corev1.Service) endpoint { return endpoint{Host: s.Spec.ClusterIP, Port: s.Spec.Ports[1].Port} }, 2},
		"a front end":   {"", endpoint{Host: "192.0.2.1"}, func(*corev1.Service) endpoint { return endpoint{Host: "192.0.2.1", Port: 6443} }, 1},
		"a node port without a host": {corev1.ServiceTypeNodePort, endpoint{},
			func(s *corev1.Service) endpoint { return endpoint{Host: s.Spec.ClusterIP, Port: 6443} }, 1},
		"a node port to allocate": {corev1.ServiceTypeNodePort, endpoint{Host: "hosts.example"},
			func(s *corev1.Service) endpoint {
				return endpoint{Host: "hosts.example", Port: s.Spec.Ports[0].NodePort}
			}, 1},
		// Low node ports are allocated last, so no other test takes this one.
		"a chosen node port": {corev1.ServiceTypeNodePort, endpoint{Host: "hosts.example", Port: 30001},
			func(s *corev1.Service) endpoint {
				return endpoint{Host: "hosts.example", Port: s.Spec.Ports[0].NodePort}
			}, 1},
		"a front end to a node port": {corev1.ServiceTypeNodePort, endpoint{Host: "lb.example", Port: 443},
			func(*corev1.Service) endpoint { return endpoint{Host: "lb.example", Port: 443} }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.spec.ControlPlaneServiceTemplate.Spec.Type, f.spec.ControlPlaneEndpoint = row.serviceType, row.given
			f.create()
			f.awaitProvisioned()
			f.Expect(f.readService()).To(HaveField("Spec.Ports", And(HaveLen(row.ports), HaveEach(HaveField("TargetPort.IntVal", int32(6443))))))
			f.Expect(f.spec.ControlPlaneEndpoint).To(Equal(row.want(f.service)))
		})
	}
}

func TestALoadBalancerIsAwaited(t *testing.T) {
	for want, ingress := range map[string]corev1.LoadBalancerIngress{"192.0.2.9": {IP: "192.0.2.9"}, "lb.example": {Hostname: "lb.example"}} {
		t.Run(want, func(t *testing.T) {
			f := setup(t)
			f.spec.ControlPlaneServiceTemplate.Spec.Type = corev1.ServiceTypeLoadBalancer
			f.create()
			f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForAddress, "c-lb")
			f.Expect(f.infraCluster.Status.Initialization.Provisioned).To(BeNil())
			f.Edit(f.Management, f.service, func() { f.service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress} })
			f.awaitProvisioned()
			f.Expect(f.spec.ControlPlaneEndpoint).To(Equal(infrav1.APIEndpoint{Host: want, Port: 6443}))
		})
	}
}

func TestTheServiceFollowsItsTemplateAndKeepsWhatOthersAdded(t *testing.T) {
	f := setup(t)
	template := &f.spec.ControlPlaneServiceTemplate
	template.ObjectMeta.Annotations = map[string]string{"old": "1"}
	f.create()
	f.awaitProvisioned()
	f.Edit(f.Management, f.service, func() { f.service.Annotations["theirs"], f.service.Spec.Selector = "1", nil })
	f.Edit(f.Management, f.infraCluster, func() {
		template.ObjectMeta.Annotations, template.Spec.Type = map[string]string{"new": "1"}, corev1.ServiceTypeNodePort
	})
	f.Eventually(f.readService).Should(And(
		HaveField("Annotations", And(HaveKey("new"), HaveKey("theirs"), Not(HaveKey("old")))),
		HaveField("Spec.Type", corev1.ServiceTypeNodePort),
		HaveField("Spec.Selector", HaveKeyWithValue(infrav1.RoleLabel, infrav1.RoleControlPlane)),
	))

	f.Edit(f.Management, f.infraCluster, func() { template.Spec.Type = infrav1.ServiceTypeNone })
	f.AwaitGone(f.Management, f.service)
}

func TestADeletedServiceComesBackAtTheSameAddress(t *testing.T) {
	f := setup(t)
	f.create()
	f.awaitProvisioned()
	f.Delete(f.Management, f.service)
	f.Eventually(f.readService).Should(HaveField("Spec.ClusterIP", f.spec.ControlPlaneEndpoint.Host))
}

func TestAClusterCanDoWithoutAService(t *testing.T) {
	f := setup(t)
	f.spec.ControlPlaneServiceTemplate.Spec.Type, f.spec.ControlPlaneEndpoint.Host = infrav1.ServiceTypeNone, "vip.example"
	f.create()
	f.awaitProvisioned()
	f.Expect(f.spec.ControlPlaneEndpoint).To(Equal(infrav1.APIEndpoint{Host: "vip.example", Port: 6443}))
	f.Expect(f.Exists(f.Management, f.service)).To(BeFalse())
}

func TestAnUnknownServiceTypeIsNamed(t *testing.T) {
	f := setup(t)
	f.spec.ControlPlaneServiceTemplate.Spec.Type = "Loadbalancer"
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonInvalidService, `"Loadbalancer"`)
}

func TestAServiceWithoutOurLabelIsTakenOverOnlyFromCAPK(t *testing.T) {
	f := setup(t)
	f.service.Spec = corev1.ServiceSpec{
		Ports:    []corev1.ServicePort{{Port: 6443}},
		Selector: map[string]string{infrav1.RoleLabel: infrav1.RoleControlPlane, clusterv1.ClusterNameLabel: "c"},
	}
	f.Management.Create(t, f.service)
	before := f.service.DeepCopy()
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonNameTaken, "c-lb")
	f.Expect(f.readService()).To(HaveField("ResourceVersion", before.ResourceVersion))

	f.Edit(f.Management, f.infraCluster, func() { f.spec.SSHKeys.DataSecretName = new("infra-ssh-keys") })
	f.awaitProvisioned()
	f.Expect(f.readService()).To(And(HaveField("UID", before.UID), HaveField("Labels", HaveKey(infrav1.ClusterID))))
}

func TestDeletionRemovesTheServiceAfterTheClusterHasGone(t *testing.T) {
	f := setup(t)
	f.service.Namespace = f.Infra.Namespace(t)
	f.spec.InfraClusterSecretRef = f.Credential("infra", f.Infra.User(t, testenv.CAPKRules...).Kubeconfig, f.service.Namespace)
	f.create()
	f.awaitProvisioned()
	f.Expect(f.Exists(f.Infra, f.service)).To(BeTrue())

	f.Delete(f.Management, f.cluster, f.infraCluster)
	f.AwaitGone(f.Management, f.infraCluster)
	f.Expect(f.Exists(f.Infra, f.service)).To(BeFalse())
}

func TestAPausedOrExternallyManagedClusterIsLeftAlone(t *testing.T) {
	f := setup(t)
	f.infraCluster.Annotations = map[string]string{clusterv1.ManagedByAnnotation: "someone"}
	f.create()
	f.Consistently(controllertest.Read(f.Fixture, f.Management, f.infraCluster)).Should(HaveField("Status.Conditions", BeEmpty()))

	f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Annotations = map[string]string{clusterv1.PausedAnnotation: ""} })
	f.await(clusterv1.PausedCondition, clusterv1.PausedReason)
	f.Expect(f.Exists(f.Management, f.service)).To(BeFalse())
	f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Annotations = nil })
	f.awaitProvisioned()
}

func TestAConditionThatStaysFalseKeepsItsTransitionTime(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	f.spec.InfraClusterSecretRef = f.Credential("infra", f.Infra.User(t).Kubeconfig, f.Infra.Namespace(t))
	f.create()
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonPermissionDenied, "services")
	since := meta.FindStatusCondition(f.infraCluster.Status.Conditions, infrav1.InfraReachableCondition).LastTransitionTime
	f.Skip(time.Hour)
	f.Edit(f.Management, f.infraCluster, func() { f.spec.FailureDomains.Disabled = true })
	f.await(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonDisabled)
	f.Expect(meta.FindStatusCondition(f.infraCluster.Status.Conditions, infrav1.InfraReachableCondition).LastTransitionTime).To(Equal(since))
}

func TestAClusterThatKamajiManagesIsProvisionedOnceKamajiSaysThatItIsReady(t *testing.T) {
	f := setup(t)
	f.infraCluster.Annotations = map[string]string{clusterv1.ManagedByAnnotation: "kamaji"}
	f.create()
	read := controllertest.Read(f.Fixture, f.Management, f.infraCluster)
	f.Consistently(read).Should(HaveField("Status", infrav1.KubevirtClusterStatus{}))

	f.Edit(f.Management, f.infraCluster, func() { f.spec.ControlPlaneEndpoint.Host, f.infraCluster.Status.Ready = "kamaji.example.com", true })
	f.Eventually(read).Should(HaveField("Status", infrav1.KubevirtClusterStatus{Ready: true, Initialization: infrav1.Initialization{Provisioned: new(true)}}))
	f.Expect(f.infraCluster).To(And(HaveField("Annotations", HaveLen(1)), HaveField("Finalizers", BeEmpty()), HaveField("Spec.ControlPlaneEndpoint.Port", BeZero())))
	f.Expect(f.Exists(f.Management, f.service)).To(BeFalse())
}
