package template_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/controllers/template"
)

const labelsAnnotation = "capacity.cluster-autoscaler.kubernetes.io/labels"

var env controllertest.Env

func TestMain(m *testing.M) { env.Run(m, controllertest.Clusters{Infra: true}, template.Setup) }

// fixture is a cluster on external infra, and a deployment that a test creates.
type fixture struct {
	*controllertest.Fixture
	infraNamespace string
	deployment     *clusterv1.MachineDeployment
}

func setup(t *testing.T) *fixture { return setupIn(env.Fixture(t)) }

func setupIn(namespace *controllertest.Fixture) *fixture {
	t := namespace.T
	f := &fixture{Fixture: namespace, infraNamespace: env.Infra.Namespace(t)}
	cluster, infraCluster := &clusterv1.Cluster{ObjectMeta: f.Meta("c")}, &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c")}
	cluster.Spec.InfrastructureRef = controllertest.Ref(infrav1.ClusterKind, "c")
	infraCluster.Spec.InfraClusterSecretRef = f.Credential("infra", f.Infra.Kubeconfig, f.infraNamespace)
	f.Management.Create(t, cluster, infraCluster)
	f.deployment = f.Deployment("c", "t")
	return f
}

func (f *fixture) template(name string, spec infrav1.KubevirtMachineSpec) *infrav1.KubevirtMachineTemplate {
	template := &infrav1.KubevirtMachineTemplate{ObjectMeta: f.Meta(name)}
	template.Spec.Template.Spec = spec
	f.Management.Create(f.T, template)
	return template
}

func (f *fixture) labels() (string, error) {
	_, err := controllertest.Read(f.Fixture, f.Management, f.deployment)()
	return f.deployment.Annotations[labelsAnnotation], err
}

func vm(text string) infrav1.KubevirtMachineSpec {
	var spec infrav1.KubevirtMachineSpec
	spec.VirtualMachineTemplate.Spec.Raw = []byte(text)
	return spec
}

func TestInlineCapacityNeedsNoCluster(t *testing.T) {
	f := setup(t)
	template := f.template("t", vm(`{"template":{"spec":{"architecture":"arm64","domain":{"cpu":{"cores":2},"memory":{"guest":"4Gi"}}}}}`))
	f.Await(template, clusterv1.ReadyCondition, clusterv1.ReadyReason)
	f.Expect(template.Status.Capacity).To(Equal(corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("4Gi")}))
	f.Expect(template.Status.NodeInfo).To(Equal(infrav1.NodeInfo{Architecture: "arm64", OperatingSystem: "linux"}))
}

func TestAnInstancetypeIsReadInTheInfraClusterOfTheTemplatesDeployment(t *testing.T) {
	f := setup(t)
	template := f.template("t", vm(`{"instancetype":{"kind":"VirtualMachineInstancetype","name":"gpu"},"template":{}}`))
	f.Await(template, clusterv1.ReadyCondition, infrav1.ReasonWaitingForCluster)
	f.Management.Create(t, f.deployment)
	f.Await(template, clusterv1.ReadyCondition, infrav1.ReasonInstancetypeNotFound, "gpu")

	instancetype := &instancetypev1.VirtualMachineInstancetype{ObjectMeta: metav1.ObjectMeta{Namespace: f.infraNamespace, Name: "gpu"}}
	instancetype.Spec.CPU.Guest, instancetype.Spec.Memory.Guest = 8, resource.MustParse("32Gi")
	instancetype.Spec.GPUs = []kubevirtv1.GPU{{Name: "a", DeviceName: "nvidia.com/A10"}}
	f.Infra.Create(t, instancetype)
	f.Await(template, clusterv1.ReadyCondition, clusterv1.ReadyReason)
	want := corev1.ResourceList{"cpu": resource.MustParse("8"), "memory": resource.MustParse("32Gi"), "nvidia.com/gpu": resource.MustParse("1")}
	f.Expect(template.Status.Capacity).To(Equal(want))

	f.Delete(f.Management, &corev1.Secret{ObjectMeta: f.Meta("infra")})
	f.Await(template, clusterv1.ReadyCondition, infrav1.ReasonCredentialMissing)
	f.Expect(template.Status.Capacity).To(Equal(want))
}

func TestDerivedLabelsFollowTheTemplateBesideTheUsersOwn(t *testing.T) {
	f := setup(t)
	const mine, region, zone = "team=data", ",topology.kubernetes.io/region=r1", ",topology.kubernetes.io/zone="
	f.template("t", controllertest.MachineSpec(f.Class(f.Infra, "one", "a")))
	f.template("wide", controllertest.MachineSpec(f.Class(f.Infra, "wide", "a", "b")))
	f.template("free", controllertest.MachineSpec())
	machine := &f.deployment.Spec.Template.Spec
	f.deployment.Annotations = map[string]string{labelsAnnotation: mine}
	f.Management.Create(t, f.deployment)
	f.Eventually(f.labels).Should(Equal(mine + region + zone + "a"))

	f.Edit(f.Management, f.deployment, func() { machine.InfrastructureRef.Name = "wide" })
	f.Eventually(f.labels).Should(Equal(mine + region))
	f.Edit(f.Management, f.deployment, func() { machine.FailureDomain = "b" })
	f.Eventually(f.labels).Should(Equal(mine + region + zone + "b"))

	f.Edit(f.Management, f.deployment, func() { f.deployment.Annotations[labelsAnnotation] = mine + zone + "chosen" })
	f.Eventually(f.labels).Should(Equal(mine + zone + "chosen" + region))
	f.Edit(f.Management, f.deployment, func() { machine.InfrastructureRef.Name, machine.FailureDomain = "free", "" })
	f.Eventually(f.labels).Should(Equal(mine + zone + "chosen"))
	f.Expect(f.deployment.Annotations).To(HaveLen(1))
}

func TestLabelsThatATopologyOwnsAreNotFoughtOver(t *testing.T) {
	f := setup(t)
	f.template("t", controllertest.MachineSpec(f.Class(f.Infra, "one", "a")))
	f.deployment.Labels = map[string]string{clusterv1.ClusterTopologyOwnedLabel: ""}
	f.deployment.Annotations = map[string]string{labelsAnnotation: "team=data"}
	f.Management.Create(t, f.deployment)
	f.Eventually(f.Events).Should(ContainElement(HaveField("Note", ContainSubstring("topology.kubernetes.io/zone=a to it there"))))
	f.Expect(f.labels()).To(Equal("team=data"))

	const whole = "team=data,topology.kubernetes.io/region=r1,topology.kubernetes.io/zone=a"
	f.Edit(f.Management, f.deployment, func() { f.deployment.Annotations[labelsAnnotation] = whole })
	f.Consistently(f.labels).Should(Equal(whole))
}

func TestATemplateOfUnknownSizeIsToldWhatItsSuccessorNeeds(t *testing.T) {
	for remedy, specs := range map[string][2]string{
		"set domain.memory.guest": {`{"template":{}}`, `{"template":{"spec":{"domain":{"memory":{"guest":"4Gi"}}}}}`},
		"name it":                 {`{"instancetype":{"inferFromVolume":"root"},"template":{}}`, `{"instancetype":{"kind":"VirtualMachineInstancetype","name":"small"},"template":{}}`},
	} {
		t.Run(remedy, func(t *testing.T) {
			f := setup(t)
			small := &instancetypev1.VirtualMachineInstancetype{ObjectMeta: metav1.ObjectMeta{Namespace: f.infraNamespace, Name: "small"}}
			small.Spec.CPU.Guest, small.Spec.Memory.Guest = 1, resource.MustParse("1Gi")
			f.Infra.Create(t, small)
			f.Management.Create(t, f.deployment, f.Deployment("c", "next"))
			f.Await(f.template("t", vm(specs[0])), clusterv1.ReadyCondition, infrav1.ReasonCapacityUnknown, remedy)
			f.Await(f.template("next", vm(specs[1])), clusterv1.ReadyCondition, clusterv1.ReadyReason)
		})
	}
}

func TestATemplateNamesTheKeysThatItsInfraClusterWouldDrop(t *testing.T) {
	f := setup(t)
	template := f.template("t", vm(`{"template":{"metadata":{"lables":{}},"spec":{"evictonStrategy":"External","domain":{"memory":{"guest":"4Gi"}}}}}`))
	f.Management.Create(t, f.deployment)
	f.Await(template, clusterv1.ReadyCondition, infrav1.ReasonUnknownKeys, "spec.template.metadata.lables, spec.template.spec.evictonStrategy")
	f.Expect(template.Status.Capacity).To(HaveKey(corev1.ResourceMemory))
	var made kubevirtv1.VirtualMachineList
	f.Expect(f.Infra.Client.List(t.Context(), &made, client.InNamespace(f.infraNamespace))).To(Succeed())
	f.Expect(made.Items).To(BeEmpty())

	f.Delete(f.Management, &corev1.Secret{ObjectMeta: f.Meta("infra")})
	f.Consistently(controllertest.Read(f.Fixture, f.Management, template)).Should(HaveField("Status.Conditions", ContainElement(HaveField("Reason", infrav1.ReasonUnknownKeys))))
}

func TestAnotherClustersObjectsWakeNoDeployment(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	f.template("t", controllertest.MachineSpec(f.Class(f.Infra, "one", "a")))
	f.Management.Create(t, f.deployment)
	f.Eventually(f.labels).ShouldNot(BeEmpty())
	passes := func() float64 { return f.Metric("controller_runtime_reconcile_total", "deployment") }
	f.AwaitSteady(passes)

	before, other := passes(), &clusterv1.Cluster{ObjectMeta: f.Meta("other"), Spec: clusterv1.ClusterSpec{Paused: new(false)}}
	f.Management.Create(t, other, &infrav1.KubevirtCluster{ObjectMeta: f.Meta("other")})
	f.Await(f.template("other", vm(`{"template":{}}`)), clusterv1.ReadyCondition, infrav1.ReasonCapacityUnknown)
	f.Consistently(passes).Should(Equal(before))
}
