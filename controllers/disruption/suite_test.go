package disruption_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/disruption"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/testenv"
)

var env controllertest.Env

func TestMain(m *testing.M) {
	env.Run(m, controllertest.Clusters{Infra: true, Tenant: true}, disruption.Setup)
}

// fixture is a provisioned cluster.
type fixture struct {
	*controllertest.Fixture
	cluster      *clusterv1.Cluster
	infraCluster *infrav1.KubevirtCluster

	infra          *testenv.Server
	infraNamespace string
	credential     *corev1.ObjectReference
}

func setup(t *testing.T, policy infrav1.EvacuationPolicy) *fixture {
	return setupIn(env.Fixture(t), policy)
}

func setupIn(namespace *controllertest.Fixture, policy infrav1.EvacuationPolicy) *fixture {
	f, t := &fixture{Fixture: namespace}, namespace.T
	f.infra, f.infraNamespace = f.Management, f.Namespace
	f.Hosts(f.Management, "a", "b", "c")
	f.cluster = &clusterv1.Cluster{ObjectMeta: f.Meta("c"), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(infrav1.ClusterKind, "c")}}
	f.infraCluster = &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c"), Spec: infrav1.KubevirtClusterSpec{Evacuation: policy}}
	f.Management.Create(t, &corev1.Secret{ObjectMeta: f.Meta("c-kubeconfig"), Data: map[string][]byte{"value": f.Tenant.Kubeconfig}}, f.cluster)
	f.Own(f.cluster, f.infraCluster)
	f.Management.Create(t, f.infraCluster)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Status.Initialization.InfrastructureProvisioned = new(true) })
	return f
}

var (
	defaults     = infrav1.EvacuationPolicy{}
	neverMigrate = infrav1.EvacuationPolicy{LiveMigration: infrav1.LiveMigrationNever}
)

func (f *fixture) useCAPKCredential() testenv.User {
	user := f.Infra.User(f.T, testenv.CAPKRules...)
	f.infra, f.infraNamespace = f.Infra, f.Infra.Namespace(f.T)
	f.credential = f.Credential("infra", user.Kubeconfig, f.infraNamespace)
	return user
}

func (f *fixture) setPolicy(policy infrav1.EvacuationPolicy) {
	f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Spec.Evacuation = policy })
}

func (f *fixture) addHealthCheck(name, cluster string, selector map[string]string) {
	f.Management.Create(f.T, &clusterv1.MachineHealthCheck{ObjectMeta: f.Meta(name), Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: cluster, Selector: metav1.LabelSelector{MatchLabels: selector},
	}})
}

var everyMachine = map[string]string{clusterv1.ClusterNameLabel: "c"}

// member is a machine that runs on host-a and can migrate.
type member struct {
	*fixture
	owner   *clusterv1.Machine
	machine *infrav1.KubevirtMachine
	vm      *kubevirtv1.VirtualMachine
	vmi     *kubevirtv1.VirtualMachineInstance
	node    *corev1.Node
}

func controlPlane(m *member) { m.owner.Labels[clusterv1.MachineControlPlaneLabel] = "" }

func with(volume kubevirtv1.Volume) func(*member) {
	return func(m *member) { m.vmi.Spec.Volumes = append(m.vmi.Spec.Volumes, volume) }
}

var containerDisk = with(kubevirtv1.Volume{Name: "os", VolumeSource: kubevirtv1.VolumeSource{ContainerDisk: &kubevirtv1.ContainerDiskSource{Image: "os"}}})

func bridged(m *member) {
	said := &m.vmi.Status.Conditions[1]
	said.Status, said.Reason, said.Message = corev1.ConditionFalse, "InterfaceNotLiveMigratable", "no masquerade"
}

// add plays the machine controller, Cluster API, KubeVirt and the kubelet.
func (f *fixture) add(name string, changes ...func(*member)) *member {
	name = f.Unique(name)
	m := &member{fixture: f, node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	m.owner = &clusterv1.Machine{ObjectMeta: f.Meta(name), Spec: clusterv1.MachineSpec{
		ClusterName: "c", InfrastructureRef: controllertest.Ref(infrav1.MachineKind, name), Bootstrap: clusterv1.Bootstrap{DataSecretName: new("bootstrap")},
	}}
	m.machine = &infrav1.KubevirtMachine{ObjectMeta: f.Meta(name), Spec: infrav1.KubevirtMachineSpec{ProviderID: "kubevirt://" + name, InfraClusterSecretRef: f.credential}}
	m.owner.Labels, m.machine.Labels = map[string]string{clusterv1.ClusterNameLabel: "c"}, map[string]string{clusterv1.ClusterNameLabel: "c"}
	m.machine.Annotations = map[string]string{infrav1.InfraNamespaceAnnotation: f.infraNamespace}
	f.Own(f.cluster, m.owner)

	meta := metav1.ObjectMeta{Namespace: f.infraNamespace, Name: name, Labels: map[string]string{
		clusterv1.ClusterNameLabel: "c", infrav1.MachineNameLabel: name, infrav1.MachineNamespaceLabel: f.Namespace,
	}}
	m.vm = &kubevirtv1.VirtualMachine{ObjectMeta: meta, Spec: kubevirtv1.VirtualMachineSpec{
		RunStrategy: new(kubevirtv1.RunStrategyAlways), Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{},
	}}
	m.vmi = &kubevirtv1.VirtualMachineInstance{ObjectMeta: *meta.DeepCopy(), Status: runningOn("host-a")}
	m.vmi.Spec.EvictionStrategy = new(kubevirtv1.EvictionStrategyExternal)
	m.node.Status = nodeStatus("first-boot")
	for _, change := range changes {
		change(m)
	}

	f.infra.Create(f.T, m.vm, m.vmi)
	f.Tenant.Create(f.T, m.node)
	f.Management.Create(f.T, m.owner)
	f.Own(m.owner, m.machine)
	f.Management.Create(f.T, m.machine)
	m.setReady(metav1.ConditionTrue)
	return m
}

func runningOn(host string) kubevirtv1.VirtualMachineInstanceStatus {
	return kubevirtv1.VirtualMachineInstanceStatus{Phase: kubevirtv1.Running, NodeName: host, Conditions: []kubevirtv1.VirtualMachineInstanceCondition{
		{Type: kubevirtv1.VirtualMachineInstanceReady, Status: corev1.ConditionTrue},
		{Type: kubevirtv1.VirtualMachineInstanceIsMigratable, Status: corev1.ConditionTrue},
	}}
}

func nodeStatus(bootID string) corev1.NodeStatus {
	return corev1.NodeStatus{
		NodeInfo: corev1.NodeSystemInfo{BootID: bootID}, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}
}

func (m *member) setReady(status metav1.ConditionStatus) {
	m.Edit(m.Management, m.owner, func() {
		m.owner.Status.Conditions = []metav1.Condition{{Type: clusterv1.ReadyCondition, Status: status, Reason: "Test", LastTransitionTime: metav1.Now()}}
	})
}

func (m *member) evict() {
	m.Edit(m.infra, m.vmi, func() { m.vmi.Status.EvacuationNodeName = m.vmi.Status.NodeName })
}

func (m *member) moveTo(host string) {
	m.Edit(m.infra, m.vmi, func() { m.vmi.Status.NodeName, m.vmi.Status.EvacuationNodeName = host, "" })
}

// startAgain waits for the VMI's end, and starts the next on host-b.
func (m *member) startAgain() {
	m.T.Helper()
	m.AwaitGone(m.infra, m.vmi)
	m.vmi = &kubevirtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.vm.Namespace, Name: m.vm.Name, Labels: m.vm.Labels}, Spec: m.vmi.Spec, Status: runningOn("host-b"),
	}
	m.infra.Create(m.T, m.vmi)
}

func (m *member) rejoin() {
	m.Edit(m.Tenant, m.node, func() { m.node.Status = nodeStatus("second-boot") })
}

func (m *member) completeRestart() {
	m.T.Helper()
	m.startAgain()
	m.rejoin()
	m.await(infrav1.ReasonRestarted)
}

func (m *member) await(reason string, words ...string) {
	m.T.Helper()
	m.Await(m.machine, infrav1.EvacuatedCondition, reason, words...)
}

func (m *member) cordoned() bool {
	m.Expect(controllertest.Read(m.Fixture, m.Tenant, m.node)()).NotTo(BeNil())
	return m.node.Spec.Unschedulable
}

func (m *member) markedForRemediation() bool {
	m.Expect(controllertest.Read(m.Fixture, m.Management, m.owner)()).NotTo(BeNil())
	return metav1.HasAnnotation(m.owner.ObjectMeta, clusterv1.RemediateMachineAnnotation)
}

func (m *member) expectUndisturbed() {
	m.T.Helper()
	m.Expect(m.cordoned()).To(BeFalse(), "the Node was cordoned")
	m.Expect(m.markedForRemediation()).To(BeFalse(), "the Machine was marked")
	m.Expect(m.Exists(m.infra, m.vmi)).To(BeTrue(), "the VMI was deleted")
}

func (m *member) migrations() []kubevirtv1.VirtualMachineInstanceMigration {
	var list kubevirtv1.VirtualMachineInstanceMigrationList
	m.Expect(m.infra.Client.List(m.T.Context(), &list, client.MatchingLabels{kubevirtv1.MigrationSelectorLabel: m.vmi.Name})).To(Succeed())
	return list.Items
}

// awaitMigration returns the one migration that has yet to be given a phase.
func (m *member) awaitMigration() *kubevirtv1.VirtualMachineInstanceMigration {
	m.T.Helper()
	var fresh []kubevirtv1.VirtualMachineInstanceMigration
	m.Eventually(m.migrations).Should(ContainElement(HaveField("Status.Phase", BeEmpty()), &fresh))
	m.Expect(fresh).To(HaveLen(1))
	return &fresh[0]
}

func (m *member) fail(migration *kubevirtv1.VirtualMachineInstanceMigration, reason string) {
	m.Edit(m.infra, migration, func() {
		migration.Status.Phase = kubevirtv1.MigrationFailed
		migration.Status.MigrationState = &kubevirtv1.VirtualMachineInstanceMigrationState{MigrationUID: migration.UID, Failed: true, FailureReason: reason}
	})
}
