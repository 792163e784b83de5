package network_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	gomegatypes "github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/controllers/network"
	rules "github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/internal/testenv"
)

var env controllertest.Env

func TestMain(m *testing.M) {
	env.Run(m, controllertest.Clusters{Infra: true, Tenant: true}, network.Setup)
}

// fixture is a cluster on an external infra cluster. Its tenant shows it the Services of one namespace as all that there are,
// so that tests can share the server.
type fixture struct {
	*controllertest.Fixture
	cluster                         *clusterv1.Cluster
	infraCluster                    *infrav1.KubevirtCluster
	infraNamespace, tenantNamespace string
	// tenantFault and infraFault may answer a request in the server's place.
	tenantFault, infraFault atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	infraProxy              *testenv.Proxy
}

func setup(t *testing.T, balancers infrav1.TenantLoadBalancers) *fixture {
	f := prepare(env.Fixture(t))
	f.infraCluster.Spec.TenantLoadBalancers = &balancers
	return f.create()
}

func prepare(namespace *controllertest.Fixture) *fixture {
	f, t := &fixture{Fixture: namespace}, namespace.T
	f.infraNamespace, f.tenantNamespace = f.Infra.Namespace(t), f.Tenant.Namespace(t)
	f.infraProxy = testenv.NewProxy(t, f.Infra.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if fault := f.infraFault.Load(); fault == nil || !(*fault)(w, r) {
			server.ServeHTTP(w, r)
		}
	})
	tenant := testenv.NewProxy(t, f.Tenant.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Path == "/api/v1/services" {
			r.URL.Path = "/api/v1/namespaces/" + f.tenantNamespace + "/services"
		}
		if fault := f.tenantFault.Load(); fault == nil || !(*fault)(w, r) {
			server.ServeHTTP(w, r)
		}
	})
	f.Management.Create(t, &corev1.Secret{ObjectMeta: f.Meta("c-kubeconfig"), Data: map[string][]byte{"value": tenant.Kubeconfig}})
	f.cluster = &clusterv1.Cluster{ObjectMeta: f.Meta("c"), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(infrav1.ClusterKind, "c")}}
	f.infraCluster = &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c")}
	f.infraCluster.Spec.InfraClusterSecretRef = f.Credential("infra", f.infraProxy.Kubeconfig, f.infraNamespace)
	return f
}

func (f *fixture) create() *fixture {
	f.Management.Create(f.T, f.cluster)
	f.Own(f.cluster, f.infraCluster)
	f.Management.Create(f.T, f.infraCluster)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Status.Initialization.InfrastructureProvisioned = new(true) })
	// The manager would go on trying the proxies.
	f.T.Cleanup(func() {
		pause := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"`+clusterv1.PausedAnnotation+`": ""}}}`))
		f.Expect(client.IgnoreNotFound(f.Management.Client.Patch(context.Background(), f.infraCluster, pause))).To(Succeed())
	})
	return f
}

// failing has the requests that match answered with a status, until the returned function is called.
func failing(fault *atomic.Pointer[func(http.ResponseWriter, *http.Request) bool], status int, matches func(*http.Request) bool) (mend func()) {
	fault.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if matches(r) {
			w.WriteHeader(status)
		}
		return matches(r)
	}))
	return func() { fault.Store(nil) }
}

func (f *fixture) configure(change func(*infrav1.KubevirtClusterSpec)) {
	f.Edit(f.Management, f.infraCluster, func() { change(&f.infraCluster.Spec) })
}

func (f *fixture) await(reason string, words ...string) {
	f.T.Helper()
	f.Await(f.infraCluster, infrav1.TenantLoadBalancersReadyCondition, reason, words...)
}

// worker is a machine whose VM runs and whose Node is ready.
type worker struct {
	machine *infrav1.KubevirtMachine
	vmi     *kubevirtv1.VirtualMachineInstance
	node    *corev1.Node
}

// addWorker plays the machine controller, KubeVirt and the kubelet.
func (f *fixture) addWorker(host string, ip string, changes ...func(*worker)) *worker {
	name := f.Unique(strings.ReplaceAll(ip, ".", "-"))
	w := &worker{machine: &infrav1.KubevirtMachine{ObjectMeta: f.Meta(name)}, node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	w.machine.Labels = map[string]string{clusterv1.ClusterNameLabel: "c"}
	w.machine.Annotations = map[string]string{infrav1.InfraNamespaceAnnotation: f.infraNamespace}
	w.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	w.vmi = &kubevirtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.infraNamespace, Name: name, Labels: map[string]string{
			clusterv1.ClusterNameLabel: "c", infrav1.MachineNameLabel: name, infrav1.MachineNamespaceLabel: f.Namespace,
		}},
		Spec: kubevirtv1.VirtualMachineInstanceSpec{Networks: []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}},
		Status: kubevirtv1.VirtualMachineInstanceStatus{
			Phase: kubevirtv1.Running, NodeName: host, Interfaces: []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: "default", IP: ip}},
		},
	}
	for _, change := range changes {
		change(w)
	}
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: *w.vmi.ObjectMeta.DeepCopy(), Spec: kubevirtv1.VirtualMachineSpec{Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{}}}
	f.Infra.Create(f.T, vm, w.vmi)
	f.Tenant.Create(f.T, w.node)
	f.Management.Create(f.T, w.machine)
	return w
}

// balancer is a tenant's Service of type LoadBalancer.
type balancer struct {
	*fixture
	service *corev1.Service
}

func (f *fixture) addService(name string, changes ...func(*corev1.Service)) balancer {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: f.tenantNamespace, Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Name: "web", Port: 80}},
	}}
	for _, change := range changes {
		change(service)
	}
	f.Tenant.Create(f.T, service)
	return balancer{f, service}
}

func local(service *corev1.Service) {
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

func (b balancer) edit(change func(*corev1.Service)) {
	b.Edit(b.Tenant, b.service, func() { change(b.service) })
}

func (b balancer) infraName() *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: b.infraNamespace, Name: rules.InfraName(b.service)}}
}

func (b balancer) infra() (*corev1.Service, error) {
	return controllertest.Read(b.Fixture, b.Infra, b.infraName())()
}

func (b balancer) tenant() (*corev1.Service, error) {
	return controllertest.Read(b.Fixture, b.Tenant, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: b.tenantNamespace, Name: b.service.Name}})()
}

// assign plays the infra cluster's balancer.
func (b balancer) assign(ingress ...corev1.LoadBalancerIngress) {
	infra := b.infraName()
	b.Edit(b.Infra, infra, func() { infra.Status.LoadBalancer.Ingress = ingress })
}

func (b balancer) slices() ([]discoveryv1.EndpointSlice, error) {
	var list discoveryv1.EndpointSliceList
	err := b.Infra.Client.List(b.T.Context(), &list, client.InNamespace(b.infraNamespace), client.MatchingLabels{discoveryv1.LabelServiceName: b.infraName().Name})
	return list.Items, err
}

// backends returns each as "address on host".
func (b balancer) backends() (backends []string, _ error) {
	slices, err := b.slices()
	for _, slice := range slices {
		for _, endpoint := range slice.Endpoints {
			backends = append(backends, endpoint.Addresses[0]+" on "+ptr.Deref(endpoint.NodeName, "no host"))
		}
	}
	return backends, err
}

// awaitTold waits for the condition on the tenant's Service, and for its Event.
func (b balancer) awaitTold(reason, words string) {
	b.T.Helper()
	told := And(HaveField("Reason", reason), HaveField("Message", ContainSubstring(words)))
	b.Eventually(func() (*metav1.Condition, error) {
		service, err := b.tenant()
		return meta.FindStatusCondition(service.Status.Conditions, infrav1.LoadBalancerCondition), err
	}).Should(HaveValue(told))
	b.Eventually(func() ([]corev1.Event, error) {
		var events corev1.EventList
		err := b.Tenant.Client.List(b.T.Context(), &events, client.InNamespace(b.tenantNamespace), client.MatchingFields{"involvedObject.uid": string(b.service.UID)})
		return events.Items, err
	}).Should(ContainElement(told))
}

func (b balancer) awaitInfra() *corev1.Service {
	b.T.Helper()
	b.Eventually(b.infra).Should(HaveField("Labels", HaveKey(infrav1.ClusterID)))
	infra, err := b.infra()
	b.Expect(err).NotTo(HaveOccurred())
	return infra
}

func haveAddress(ip string) gomegatypes.GomegaMatcher {
	return HaveField("Status.LoadBalancer.Ingress", ConsistOf(HaveField("IP", ip)))
}
