package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/controllers/machine"
	"github.com/capi-berth/berth/internal/testenv"
)

var env controllertest.Env

func TestMain(m *testing.M) {
	env.Run(m, controllertest.Clusters{Infra: true, Tenant: true}, machine.Setup)
}

// userdata is no valid text, so that any re-encoding shows.
var userdata = []byte("## template: jinja\r\n#cloud-config\n\xff\x00 ${x} ")

// fixture is a provisioned cluster with one machine, which a test may change before it calls create.
type fixture struct {
	*controllertest.Fixture
	cluster          *clusterv1.Cluster
	infraCluster     *infrav1.KubevirtCluster
	owner            *clusterv1.Machine
	machine          *infrav1.KubevirtMachine
	bootstrap        *corev1.Secret
	tenantKubeconfig []byte

	// infra holds vm, vmi and secret. The tenant holds node.
	infra  *testenv.Server
	vm     *kubevirtv1.VirtualMachine
	vmi    *kubevirtv1.VirtualMachineInstance
	secret *corev1.Secret
	node   *corev1.Node
}

func setup(t *testing.T) *fixture { return setupIn(env.Fixture(t)) }

func setupIn(namespace *controllertest.Fixture) *fixture {
	f := &fixture{Fixture: namespace, tenantKubeconfig: env.Tenant.Kubeconfig}
	f.Hosts(f.Management, "a", "b", "c")
	name := f.Unique("m")
	f.cluster = &clusterv1.Cluster{ObjectMeta: f.Meta("c"), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(infrav1.ClusterKind, "c")}}
	f.infraCluster = &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c")}
	f.bootstrap = &corev1.Secret{ObjectMeta: f.Meta("bootstrap"), Data: map[string][]byte{"value": userdata}}
	f.owner = &clusterv1.Machine{ObjectMeta: f.Meta(name), Spec: clusterv1.MachineSpec{
		ClusterName: "c", InfrastructureRef: controllertest.Ref(infrav1.MachineKind, name), Bootstrap: clusterv1.Bootstrap{DataSecretName: new("bootstrap")},
	}}
	f.machine = &infrav1.KubevirtMachine{ObjectMeta: f.Meta(name), Spec: controllertest.MachineSpec()}
	f.machine.Labels = map[string]string{clusterv1.ClusterNameLabel: "c"}
	f.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	f.useInfra(f.Management, f.Namespace)
	return f
}

func (f *fixture) useInfra(s *testenv.Server, namespace string) {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: f.machine.Name}
	f.infra, f.vm, f.vmi = s, &kubevirtv1.VirtualMachine{ObjectMeta: meta}, &kubevirtv1.VirtualMachineInstance{ObjectMeta: meta}
	f.secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: meta.Name + "-userdata"}}
}

func (f *fixture) useExternalInfra(kubeconfig []byte) {
	f.useInfra(f.Infra, f.Infra.Namespace(f.T))
	f.infraCluster.Spec.InfraClusterSecretRef = f.Credential("infra", kubeconfig, f.vm.Namespace)
}

// disks gives the machine one disk on each class.
func (f *fixture) disks(classes ...string) { f.machine.Spec = controllertest.MachineSpec(classes...) }

func (f *fixture) create() {
	kubeconfig := &corev1.Secret{ObjectMeta: f.Meta("c-kubeconfig"), Data: map[string][]byte{"value": f.tenantKubeconfig}}
	f.Management.Create(f.T, kubeconfig, f.bootstrap, f.cluster, f.owner)
	f.Own(f.cluster, f.infraCluster)
	f.Own(f.owner, f.machine)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Status.Initialization.InfrastructureProvisioned = new(true) })
	f.Management.Create(f.T, f.infraCluster, f.machine)
}

func (f *fixture) awaitVM() {
	f.T.Helper()
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.machine)).Should(HaveField("Spec.ProviderID", "kubevirt://"+f.machine.Name))
	f.Expect(controllertest.Read(f.Fixture, f.infra, f.vm)()).NotTo(BeNil())
}

// startVMI plays KubeVirt.
func (f *fixture) startVMI(status kubevirtv1.VirtualMachineInstanceStatus) {
	f.awaitVM()
	f.vmi.Labels, f.vmi.Spec, f.vmi.Status = f.vm.Spec.Template.ObjectMeta.Labels, f.vm.Spec.Template.Spec, status
	f.infra.Create(f.T, f.vmi)
}

func (f *fixture) boot(interfaces ...kubevirtv1.VirtualMachineInstanceNetworkInterface) {
	f.T.Helper()
	f.startVMI(kubevirtv1.VirtualMachineInstanceStatus{
		Phase: kubevirtv1.Running, NodeName: "host-a", Interfaces: interfaces,
		Conditions: []kubevirtv1.VirtualMachineInstanceCondition{{Type: kubevirtv1.VirtualMachineInstanceReady, Status: corev1.ConditionTrue}},
	})
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
}

// join plays the kubelet.
func (f *fixture) join() {
	f.T.Helper()
	f.Tenant.Create(f.T, f.node)
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonNodeJoined)
	f.Expect(controllertest.Read(f.Fixture, f.Tenant, f.node)()).NotTo(BeNil())
}

func (f *fixture) await(conditionType, reason string, words ...string) {
	f.T.Helper()
	f.Await(f.machine, conditionType, reason, words...)
}

// settle returns once the machine has been reconciled since the call.
func (f *fixture) settle() {
	f.T.Helper()
	f.Edit(f.Management, f.machine, func() {
		check := &f.machine.Spec.BootstrapCheck
		check.CheckStrategy = map[bool]string{true: "ssh", false: "none"}[check.CheckStrategy == "none"]
	})
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.machine)).Should(HaveField("Status.Conditions",
		ContainElement(And(HaveField("Type", clusterv1.PausedCondition), HaveField("ObservedGeneration", f.machine.Generation)))))
}
