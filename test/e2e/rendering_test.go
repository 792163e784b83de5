package e2e_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
)

// release is built when a spec first needs it.
var release = sync.OnceValue(func() *lab.Release { return must(theLab.BuildRelease(theLab.Context())) })

// documents splits a manifest.
func documents(manifest []byte) (objects []*unstructured.Unstructured) {
	GinkgoHelper()
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		obj := &unstructured.Unstructured{}
		err := decoder.Decode(&obj.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		Expect(err).NotTo(HaveOccurred())
		if len(obj.Object) > 0 {
			objects = append(objects, obj)
		}
	}
}

// objectsOf returns a manifest's objects of one kind, and fails on a field that the kind does not have.
func objectsOf[T any](manifest []byte) (objects []T) {
	GinkgoHelper()
	for _, document := range documents(manifest) {
		if document.GetKind() == reflect.TypeFor[T]().Name() {
			var obj T
			Expect(yaml.UnmarshalStrict(must(json.Marshal(document)), &obj)).To(Succeed())
			objects = append(objects, obj)
		}
	}
	return objects
}

func renderChart(ctx context.Context, chart, values string) ([]byte, error) {
	file := filepath.Join(GinkgoT().TempDir(), "values.yaml")
	Expect(os.WriteFile(file, []byte(values), 0o600)).To(Succeed())
	return release().Helm(ctx, theLab.Management.APIServer, "template", "berth", chart, "--namespace=berth-system", "--values="+file)
}

func renderComponents(ctx context.Context, variables ...string) []byte {
	GinkgoHelper()
	return must(release().Clusterctl(ctx, theLab.Management.APIServer, variables, "generate", "provider", "--infrastructure=berth"))
}

func renderFlavor(ctx context.Context, flavor, name string, variables ...string) []byte {
	GinkgoHelper()
	return must(release().Clusterctl(ctx, theLab.Management.APIServer, variables, "generate", "cluster", name,
		"--infrastructure=berth:"+lab.ReleaseVersion, "--flavor="+flavor, "--target-namespace="+name))
}

var flavors = []string{"", "zonal-storage", "migratable", "multus", "external-infra", "lb", "kccm", "kamaji", "talos", "topology"}

// vmOf fails on a field that KubeVirt does not have.
func vmOf(machine infrav1.KubevirtMachineSpec) (vm kubevirtv1.VirtualMachineSpec) {
	GinkgoHelper()
	Expect(yaml.UnmarshalStrict(machine.VirtualMachineTemplate.Spec.Raw, &vm)).To(Succeed())
	return vm
}

// expectAccepted tries a flavour's objects on the API server, but for the kinds that the lab does not have.
func expectAccepted(ctx context.Context, manifest []byte) {
	GinkgoHelper()
	for _, template := range objectsOf[infrav1.KubevirtMachineTemplate](manifest) {
		vmOf(template.Spec.Template.Spec)
	}
	for _, obj := range documents(manifest) {
		if !slices.Contains([]string{"KamajiControlPlane", "TalosControlPlane", "TalosConfigTemplate"}, obj.GetKind()) {
			Expect(management.Create(ctx, obj, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))).To(Succeed())
		}
	}
}

func managerPod(manifest []byte) corev1.PodSpec {
	GinkgoHelper()
	deployments := objectsOf[appsv1.Deployment](manifest)
	Expect(deployments).To(HaveLen(1))
	return deployments[0].Spec.Template.Spec
}

func fits(pod corev1.PodSpec, nodeLabels labels.Set) bool {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(nodeLabels, labels.Set{corev1.LabelOSStable: "linux"})}}
	return must(nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod}).Match(node))
}

// expectModestPod checks what every pod of Berth's on a management cluster keeps to. It must fit a Node with the labels.
func expectModestPod(pod corev1.PodSpec, nodeLabels labels.Set) {
	GinkgoHelper()
	for _, volume := range pod.Volumes {
		Expect(volume).To(Or(
			HaveField("Secret", Not(BeNil())), HaveField("ConfigMap", Not(BeNil())),
			HaveField("EmptyDir", And(Not(BeNil()), HaveField("SizeLimit", Not(BeNil())))),
		))
	}
	Expect(fits(pod, nodeLabels)).To(BeTrue(), "fits a real Node")
	Expect(fits(pod, labels.Merge(nodeLabels, labels.Set{"liqo.io/type": "virtual-node"}))).To(BeFalse(), "fits a virtual Node")
	Expect(pod.SecurityContext.RunAsNonRoot).To(HaveValue(BeTrue()))
	Expect(append(pod.Containers, pod.InitContainers...)).To(HaveEach(HaveField("SecurityContext.ReadOnlyRootFilesystem", HaveValue(BeTrue()))))
}

// expectModestPods checks the Deployments of a manifest, and that nothing else in it could make a pod or a claim.
func expectModestPods(manifest []byte) {
	GinkgoHelper()
	for _, obj := range documents(manifest) {
		Expect(obj.GetKind()).NotTo(BeElementOf("Pod", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob", "PersistentVolumeClaim"))
	}
	for _, deployment := range objectsOf[appsv1.Deployment](manifest) {
		expectModestPod(deployment.Spec.Template.Spec, nil)
	}
}

// infraGroups returns the API groups of KubeVirt, CDI and storage that a manifest's roles name.
func infraGroups(manifest []byte) (groups []string) {
	GinkgoHelper()
	var rules []rbacv1.PolicyRule
	for _, role := range objectsOf[rbacv1.ClusterRole](manifest) {
		rules = append(rules, role.Rules...)
	}
	for _, role := range objectsOf[rbacv1.Role](manifest) {
		rules = append(rules, role.Rules...)
	}
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			if group == "*" || strings.HasSuffix(group, "kubevirt.io") || strings.HasSuffix(group, "storage.k8s.io") {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// boundPolicies returns the admission policies of a manifest that take effect, by the name of their binding.
func boundPolicies(manifest []byte) map[string]admissionv1.ValidatingAdmissionPolicySpec {
	GinkgoHelper()
	bound := map[string]admissionv1.ValidatingAdmissionPolicySpec{}
	for _, binding := range objectsOf[admissionv1.ValidatingAdmissionPolicyBinding](manifest) {
		for _, policy := range objectsOf[admissionv1.ValidatingAdmissionPolicy](manifest) {
			if policy.Name == binding.Spec.PolicyName {
				bound[binding.Name] = policy.Spec
			}
		}
	}
	return bound
}
