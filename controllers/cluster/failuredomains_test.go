package cluster_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/testenv"
)

// template creates a machine template with a disk on the class.
func (f *fixture) template(class string) string {
	template := &infrav1.KubevirtMachineTemplate{ObjectMeta: f.Meta(class)}
	template.Spec.Template.Spec = controllertest.MachineSpec(class)
	f.Management.Create(f.T, template)
	return template.Name
}

// controlPlane returns a KubeadmControlPlane that is not yet created.
func (f *fixture) controlPlane(template string) *unstructured.Unstructured {
	const group = "controlplane.cluster.x-k8s.io"
	// The label is kustomize's to add.
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "kubeadmcontrolplanes." + group}}
	f.Edit(f.Management, crd, func() { crd.Labels = map[string]string{"cluster.x-k8s.io/v1beta2": "v1beta2"} })

	f.cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: group, Kind: "KubeadmControlPlane", Name: "cp"}
	controlPlane := &unstructured.Unstructured{}
	controlPlane.SetAPIVersion(group + "/v1beta2")
	controlPlane.SetKind("KubeadmControlPlane")
	controlPlane.SetNamespace(f.Namespace)
	controlPlane.SetName("cp")
	f.Expect(unstructured.SetNestedField(controlPlane.Object, "v1.34.3", "spec", "version")).To(Succeed())
	f.useTemplate(controlPlane, template)
	return controlPlane
}

func (f *fixture) useTemplate(controlPlane *unstructured.Unstructured, template string) {
	reference := map[string]string{"apiGroup": infrav1.GroupVersion.Group, "kind": infrav1.MachineTemplateKind, "name": template}
	f.Expect(unstructured.SetNestedStringMap(controlPlane.Object, reference, "spec", "machineTemplate", "spec", "infrastructureRef")).To(Succeed())
}

func (f *fixture) deployment(cluster, template string) {
	f.Management.Create(f.T, f.Deployment(cluster, template))
}

// domains maps each published zone to whether it takes control plane machines.
func (f *fixture) domains() (map[string]bool, error) {
	_, err := controllertest.Read(f.Fixture, f.Management, f.infraCluster)()
	domains := map[string]bool{}
	for _, domain := range f.infraCluster.Status.FailureDomains {
		domains[domain.Name] = *domain.ControlPlane
	}
	return domains, err
}

func TestFailureDomainsAreTheZonesOfTheClustersOwnTemplatesThatHaveHosts(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Management, "cp", "b", "hostless"))))
	f.deployment("c", f.template(f.Class(f.Management, "workers", "a")))
	f.deployment("c", f.template("no-such-class"))
	f.deployment("neighbour", f.template(f.Class(f.Management, "theirs", "c")))
	f.create()
	f.awaitProvisioned()
	f.Eventually(f.domains).Should(Equal(map[string]bool{"a": false, "b": true}))
	f.Expect(f.infraCluster.Status.FailureDomains[0].Name).To(Equal("a"))
}

func TestAnUnconstrainedControlPlaneFitsEveryZoneWithAHost(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Management, "cp"))))
	f.create()
	f.awaitProvisioned()
	f.Expect(f.domains()).To(Equal(map[string]bool{"a": true, "b": true, "c": true}))
}

func TestProvisioningWaitsUntilTheControlPlanesZonesAreKnown(t *testing.T) {
	f := setup(t)
	controlPlane := f.controlPlane(f.Unique("cp"))
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForControlPlane, "KubeadmControlPlane cp")
	f.Management.Create(t, controlPlane)
	f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForTemplate, f.Unique("cp"))
	f.template(f.Unique("cp"))
	f.await(clusterv1.ReadyCondition, topology.ReasonClassNotFound)
	f.Expect(f.infraCluster.Status.Initialization.Provisioned).To(BeNil())

	f.Class(f.Management, "cp", "a", "c")
	f.awaitProvisioned()
	f.Expect(f.domains()).To(Equal(map[string]bool{"a": true, "c": true}))
}

func TestFailureDomainsFollowANewTemplateAndOutlastABrokenOne(t *testing.T) {
	f := setup(t)
	controlPlane := f.controlPlane(f.template(f.Class(f.Management, "old", "a")))
	f.Management.Create(t, controlPlane)
	f.create()
	f.awaitProvisioned()

	f.Edit(f.Management, controlPlane, func() { f.useTemplate(controlPlane, f.template(f.Unique("new"))) })
	f.await(infrav1.FailureDomainsResolvedCondition, topology.ReasonClassNotFound)
	f.Expect(f.domains()).To(Equal(map[string]bool{"a": true}))
	f.awaitProvisioned()

	f.Class(f.Management, "new", "b")
	f.Eventually(f.domains).Should(Equal(map[string]bool{"b": true}))
}

func TestAControlPlaneWithoutOurMachinesGetsNoZone(t *testing.T) {
	f := setup(t)
	controlPlane := f.controlPlane("elsewhere")
	f.Expect(unstructured.SetNestedField(controlPlane.Object, "OtherTemplate", "spec", "machineTemplate", "spec", "infrastructureRef", "kind")).To(Succeed())
	f.Management.Create(t, controlPlane)
	f.deployment("c", f.template(f.Class(f.Management, "workers", "a")))
	f.create()
	f.awaitProvisioned()
	f.Eventually(f.domains).Should(Equal(map[string]bool{"a": false}))
}

func TestFailureDomainsCanBeListedOrSwitchedOff(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Management, "cp", "a", "b"))))
	f.spec.FailureDomains.Zones = []string{"c", "b"}
	f.create()
	f.awaitProvisioned()
	f.Expect(f.domains()).To(Equal(map[string]bool{"b": true, "c": false}))

	f.Edit(f.Management, f.infraCluster, func() { f.spec.FailureDomains = infrav1.FailureDomainPolicy{Disabled: true} })
	f.Eventually(f.domains).Should(BeEmpty())
}

func TestCAPKsCredentialGivesAClusterWithoutFailureDomains(t *testing.T) {
	f := setup(t)
	f.spec.InfraClusterSecretRef = f.Credential("infra", f.Infra.User(t, testenv.CAPKRules...).Kubeconfig, f.Infra.Namespace(t))
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Infra, "cp", "a"))))
	f.create()
	f.awaitProvisioned()
	f.await(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonPermissionDenied, "list storageclasses")
	f.Expect(f.domains()).To(BeEmpty())
}

func TestATemplateIsJudgedInItsOwnInfraCluster(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Management, "cp", "a"))))
	template := &infrav1.KubevirtMachineTemplate{ObjectMeta: f.Meta("remote")}
	template.Spec.Template.Spec = controllertest.MachineSpec(f.Class(f.Infra, "workers", "far"))
	template.Spec.Template.Spec.InfraClusterSecretRef = f.Credential("infra", f.Infra.Kubeconfig, corev1.NamespaceDefault)
	f.Management.Create(t, template)
	f.deployment("c", template.Name)
	f.create()
	f.Eventually(f.domains).Should(Equal(map[string]bool{"a": true, "far": false}))
}

func TestAWorkerTemplateWhoseCredentialIsMissingHoldsUpOnlyItsWorkers(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Management, "cp", "a"))))
	template := &infrav1.KubevirtMachineTemplate{ObjectMeta: f.Meta("remote")}
	template.Spec.Template.Spec = controllertest.MachineSpec(f.Class(f.Infra, "workers", "far"))
	template.Spec.Template.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: "late"}
	f.Management.Create(t, template)
	f.deployment("c", template.Name)
	f.create()
	f.awaitProvisioned()
	f.await(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonCredentialMissing, "KubevirtMachineTemplate remote")
	f.Expect(f.domains()).To(Equal(map[string]bool{"a": true}))

	f.Credential("late", f.Infra.Kubeconfig, corev1.NamespaceDefault)
	f.Eventually(f.domains).Should(Equal(map[string]bool{"a": true, "far": false}))
	f.Delete(f.Management, &corev1.Secret{ObjectMeta: f.Meta("late")})
	f.await(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonCredentialMissing)
	f.Expect(f.domains()).To(HaveKey("far"), "a failed read withdraws no zone")
}

func TestAZoneWithoutASchedulableHostGetsNoNewControlPlaneMachine(t *testing.T) {
	// The other tests use the same hosts.
	f := setupIn(env.SerialFixture(t))
	cordon := func(on bool, zones ...string) {
		for _, zone := range zones {
			host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "host-" + zone}}
			f.Edit(f.Management, host, func() { host.Spec.Unschedulable = on })
		}
	}
	defer cordon(false, "a", "b", "c")
	cordon(true, "a")
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Management, "cp"))))
	f.create()
	f.await(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonDerived, "failure domain a")
	f.Expect(f.domains()).To(Equal(map[string]bool{"a": false, "b": true, "c": true}))

	cordon(true, "b", "c")
	f.Eventually(f.domains).Should(Equal(map[string]bool{"a": true, "b": true, "c": true}), "no zone is better than another")
	cordon(false, "a")
	f.Eventually(f.domains).Should(Equal(map[string]bool{"a": true, "b": false, "c": false}))
}

func TestTalosIsOfferedOnlyTheZonesOfItsOwnTemplate(t *testing.T) {
	f := setup(t)
	const group, kind = "controlplane.cluster.x-k8s.io", "TalosControlPlane"
	f.Expect(envtest.InstallCRDs(f.Management.Config, envtest.CRDInstallOptions{MaxTime: time.Minute, CRDs: []*apiextensionsv1.CustomResourceDefinition{{
		ObjectMeta: metav1.ObjectMeta{Name: "taloscontrolplanes." + group, Labels: map[string]string{"cluster.x-k8s.io/v1beta1": "v1alpha3"}},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.NamespaceScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: "taloscontrolplanes"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1alpha3", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
			}},
		},
	}}})).Error().NotTo(HaveOccurred())
	talos := &unstructured.Unstructured{}
	f.Expect(talos.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "%s/v1alpha3", "kind": %q, "metadata": {"namespace": %q, "name": "cp"},
		"spec": {"infrastructureTemplate": {"kind": "KubevirtMachineTemplate", "name": %q}}}`,
		group, kind, f.Namespace, f.template(f.Class(f.Management, "cp", "b"))))).To(Succeed())
	f.Management.Create(t, talos)
	f.cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: group, Kind: kind, Name: "cp"}
	f.deployment("c", f.template(f.Class(f.Management, "workers", "a")))
	f.create()
	f.awaitProvisioned()
	f.Consistently(f.domains).Should(Equal(map[string]bool{"b": true}))
}
