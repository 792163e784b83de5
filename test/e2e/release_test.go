package e2e_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/config"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

var _ = Describe("A release", Label("install"), func() {
	It("has checksums of all its files, and a binary that tells its version", func(ctx context.Context) {
		check := exec.CommandContext(ctx, "sha256sum", "--check", "--strict", "checksums.txt")
		check.Dir = release().Dir
		Expect(string(must(check.Output()))).To(And(
			ContainSubstring(filepath.Base(release().Binary)+": OK"), ContainSubstring(filepath.Base(release().Chart)+": OK"),
			ContainSubstring("/infrastructure-components.yaml: OK"), ContainSubstring("/metadata.yaml: OK"), ContainSubstring("/clusterclass-berth.yaml: OK"),
			ContainSubstring("addons/cni.yaml: OK"), ContainSubstring("monitoring/alerts.yaml: OK"), ContainSubstring("crds.yaml: OK"),
		))
		Expect(string(must(exec.CommandContext(ctx, release().Binary, "version").Output()))).To(HavePrefix("berth " + lab.ReleaseVersion + " "))
	})

	DescribeTable("is refused, with nothing written, for", func(ctx context.Context, setting, cause string) {
		dist := filepath.Join(GinkgoT().TempDir(), "dist")
		out, err := exec.CommandContext(ctx, "make", "-C", testenv.Path(), "release", "PLATFORMS=", "DIST="+dist, setting).CombinedOutput()
		Expect(err).To(HaveOccurred())
		Expect(string(out)).To(ContainSubstring(cause))
		Expect(dist).NotTo(BeAnExistingFile())
	},
		Entry("a version that is not semantic", "VERSION=nightly", "need one like v0.1.0"),
		Entry("a series that clusterctl would not know", "VERSION=v99.1.0", "metadata.yaml lacks"),
	)

	It("has no directive in go.mod that go install refuses", func() {
		Expect(string(must(os.ReadFile(testenv.Path("go.mod"))))).NotTo(MatchRegexp(`(?m)^(replace|exclude)\b`))
	})

	It("has the generated CRDs, the same roles and its own image in chart and components", func(ctx context.Context) {
		chart, components := must(renderChart(ctx, release().Chart, "")), renderComponents(ctx)
		for _, manifest := range [][]byte{chart, components} {
			for _, file := range must(filepath.Glob(testenv.Path("config", "crd", "*.yaml"))) {
				crd := objectsOf[apiextensionsv1.CustomResourceDefinition](must(os.ReadFile(file)))[0]
				Expect(objectsOf[apiextensionsv1.CustomResourceDefinition](manifest)).To(ContainElement(HaveField("Spec", crd.Spec)), crd.Name)
			}
			Expect(managerPod(manifest).Containers).To(ConsistOf(And(
				HaveField("Image", lab.ReleaseImage), HaveField("Args", ContainElement("--csi-image="+lab.ReleaseImage)))))
		}
		for _, role := range objectsOf[rbacv1.ClusterRole](chart) {
			Expect(objectsOf[rbacv1.ClusterRole](components)).To(ContainElement(And(HaveField("Name", role.Name), HaveField("Rules", role.Rules))))
		}
		Expect(objectsOf[corev1.Secret](components)).To(BeEmpty())
	})

	It("has the chart's CRDs in a file, and those for beside CAPK in another", func(ctx context.Context) {
		for file, values := range map[string]string{"crds.yaml": "", "crds-beside-capk.yaml": "besideCAPK: true"} {
			published := must(os.ReadFile(filepath.Join(release().Dir, file)))
			crds := objectsOf[apiextensionsv1.CustomResourceDefinition](must(renderChart(ctx, release().Chart, values)))
			Expect(objectsOf[apiextensionsv1.CustomResourceDefinition](published)).To(And(Equal(crds), HaveLen(len(documents(published)))))
		}
	})

	It("has a chart that ships monitoring only on request, in its own namespace and with the operator's labels", func(ctx context.Context) {
		kinds := func(values string) (kinds []string) {
			for _, obj := range documents(must(release().Helm(ctx, theLab.Management.APIServer, "template", "berth", release().Chart, "--namespace=providers", "--set="+values))) {
				Expect(string(must(json.Marshal(obj)))).NotTo(ContainSubstring(`"namespace":"berth-system"`), obj.GetName())
				if obj.GetLabels()["release"] == "stack" {
					kinds = append(kinds, obj.GetKind())
				}
			}
			return kinds
		}
		const labelled = "monitoring.labels.release=stack"
		Expect(kinds(labelled)).To(BeEmpty())
		Expect(kinds(labelled + ",monitoring.alerts=true,monitoring.dashboard=true")).To(ConsistOf("PrometheusRule", "ConfigMap"))
		Expect(kinds(labelled + ",monitoring.monitors=true")).To(ConsistOf("ServiceMonitor", "PodMonitor", "ServiceAccount", "Secret", "ClusterRoleBinding"))
	})

	It("has a kustomization with every CRD and role in config/", func(ctx context.Context) {
		rendered := documents(must(exec.CommandContext(ctx, controlplane.Tool("kubectl"), "kustomize", testenv.Path("config")).Output()))
		for _, file := range slices.Concat(must(filepath.Glob(testenv.Path("config", "crd", "*"))), must(filepath.Glob(testenv.Path("config", "rbac", "*")))) {
			Expect(rendered).To(ContainElements(documents(must(os.ReadFile(file)))), file)
		}
	})

	expectMode := func(manifest []byte, remoteOnly bool) {
		GinkgoHelper()
		expectModestPods(manifest)
		args := managerPod(manifest).Containers[0].Args
		if remoteOnly {
			Expect(args).To(ContainElement("--remote-only=true"))
			Expect(infraGroups(manifest)).To(BeEmpty())
			Expect(boundPolicies(manifest)).To(BeEmpty())
		} else {
			Expect(args).NotTo(ContainElement("--remote-only=true"))
			Expect(infraGroups(manifest)).To(ContainElements("kubevirt.io", "cdi.kubevirt.io", "storage.k8s.io"))
			Expect(boundPolicies(manifest)).To(And(HaveLen(4), Equal(boundPolicies(config.NamespaceGuard))))
		}
	}

	DescribeTable("has components with modest pods, and infra permissions and the namespace guard unless remote-only", func(ctx context.Context, remoteOnly bool, variables ...string) {
		expectMode(renderComponents(ctx, variables...), remoteOnly)
	},
		Entry("with no variable", false),
		Entry("with BERTH_REMOTE_ONLY=false", false, "BERTH_REMOTE_ONLY=false"),
		Entry("with BERTH_REMOTE_ONLY=true", true, "BERTH_REMOTE_ONLY=true"),
	)

	DescribeTable("has a chart with modest pods, and infra permissions and the namespace guard unless remote-only", func(ctx context.Context, remoteOnly bool, values string) {
		expectMode(must(renderChart(ctx, release().Chart, values)), remoteOnly)
	},
		Entry("with values that lack the key", false, "replicas: 2"),
		Entry("with the key set to null", false, "remoteOnly: null"),
		Entry("with cert-manager", false, "certManager: true"),
		Entry("beside CAPK", false, "besideCAPK: true"),
		Entry("remote-only", true, "remoteOnly: true"),
		Entry("remote-only beside CAPK", true, "{remoteOnly: true, besideCAPK: true}"),
	)

	It("has a chart that renders from the source tree with no value at all, as after --reuse-values", func(ctx context.Context) {
		var values map[string]json.RawMessage
		Expect(yaml.Unmarshal(must(os.ReadFile(testenv.Path("charts", "berth", "values.yaml"))), &values)).To(Succeed())
		for key := range values {
			values[key] = nil
		}
		manifest := must(renderChart(ctx, testenv.Path("charts", "berth"), string(must(json.Marshal(values)))))
		expectMode(manifest, false)
		Expect(objectsOf[appsv1.Deployment](manifest)).To(ConsistOf(HaveField("Spec.Replicas", HaveValue(BeEquivalentTo(1)))))
		Expect(objectsOf[apiextensionsv1.CustomResourceDefinition](manifest)).NotTo(BeEmpty())
		Expect(managerPod(manifest).Containers[0].Resources).To(Equal(managerPod(must(renderChart(ctx, release().Chart, ""))).Containers[0].Resources))
	})

	It("keeps its image out of the chart's values, which --reuse-values carries into the next release", func(ctx context.Context) {
		values := must(release().Helm(ctx, theLab.Management.APIServer, "show", "values", release().Chart))
		Expect(string(values)).To(And(ContainSubstring(`image: ""`), Not(ContainSubstring(lab.ReleaseImage))))
	})

	It("keeps the manager off virtual nodes under each of the operator's own affinity terms", func(ctx context.Context) {
		pod := managerPod(must(renderChart(ctx, release().Chart, `
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: pool, operator: In, values: [a]}]
        - matchExpressions: [{key: pool, operator: In, values: [b]}]`)))
		expectModestPod(pod, labels.Set{"pool": "a"})
		expectModestPod(pod, labels.Set{"pool": "b"})
		Expect(fits(pod, labels.Set{"pool": "c"})).To(BeFalse())
	})

	DescribeTable("has a chart that refuses, with the reason,", func(ctx context.Context, values, reason string) {
		Expect(renderChart(ctx, release().Chart, values)).Error().To(MatchError(ContainSubstring(reason)))
	},
		Entry("local namespaces when remote-only", "{remoteOnly: true, allowAnyLocalNamespace: true}", "remoteOnly contradicts allowAnyLocalNamespace"),
		Entry("a flag that undoes a value", "{remoteOnly: true, extraArgs: [--remote-only=false]}", "set the value remoteOnly"),
		Entry("more controllers beside CAPK", "{besideCAPK: true, extraArgs: [--controllers, machine]}", "besideCAPK contradicts --controllers"),
		Entry("a certificate without a webhook", "{besideCAPK: true, certManager: true}", "besideCAPK contradicts certManager"),
		Entry("a virtual node", "nodeSelector: {liqo.io/type: virtual-node}", "virtual node"),
		Entry("a quoted false, which would count as true", `remoteOnly: "false"`, "/remoteOnly"),
		Entry("a misspelt key", "remoteonly: true", "remoteonly"),
	)

	It("has a chart that, beside CAPK, touches none of CAPK's kinds", func(ctx context.Context) {
		manifest := must(renderChart(ctx, release().Chart, "besideCAPK: true"))
		Expect(objectsOf[apiextensionsv1.CustomResourceDefinition](manifest)).To(ConsistOf(
			HaveField("Spec.Names.Kind", "StorageBridge"), HaveField("Spec.Names.Kind", "VolumeRelocation")))
		Expect(objectsOf[admissionv1.ValidatingWebhookConfiguration](manifest)).To(BeEmpty())
		Expect(managerPod(manifest).Containers[0].Args).To(ContainElement("--controllers=storagebridge,relocation"))
	})

	It("has flavours that need no variable, bring a StorageBridge and modest pods, and that the API server accepts", func(ctx context.Context) {
		// The name would be a number, were it not quoted everywhere.
		const name = "1e3"
		create(ctx, management, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		for _, flavor := range flavors {
			By("flavour " + flavor)
			manifest := renderFlavor(ctx, flavor, name)
			Expect(string(manifest)).NotTo(ContainSubstring("${"))
			Expect(objectsOf[infrav1.StorageBridge](manifest)).To(ConsistOf(HaveField("Spec.ClusterName", name)))
			expectModestPods(manifest)
			expectAccepted(ctx, manifest)
		}
	})
})
