package deploy_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/testenv"
)

var tenantDriver = deploy.Driver{ClusterID: "id", DefaultImage: "example.com/berth", Bridge: &infrav1.StorageBridge{
	ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "bridge"},
	Spec:       infrav1.StorageBridgeSpec{ClusterName: "c", Takeover: &infrav1.Takeover{Labels: map[string]string{"a/b": "c", "d": ""}}},
}}

func controllerPod() corev1.PodSpec {
	return tenantDriver.Deployment(deploy.Wiring{InfraNamespace: "vms"}).Spec.Template.Spec
}

func TestTheControllerUnderstandsItsArguments(t *testing.T) {
	g := NewWithT(t)
	var options controller.Options
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(flags)
	g.Expect(flags.Parse(controllerPod().Containers[0].Args)).To(Succeed())
	g.Expect(flags.Args()).To(Equal([]string{"csi", "controller"}))
	g.Expect(options).To(And(HaveField("InfraNamespace", "vms"), HaveField("LegacyLabels", tenantDriver.Bridge.Spec.Takeover.Labels)))
}

func TestEachSidecarIsOfTheTestedVersionAndUnderstandsItsArguments(t *testing.T) {
	g := NewWithT(t)
	modules, err := os.ReadFile(testenv.Path("test", "go.mod"))
	g.Expect(err).NotTo(HaveOccurred())
	sidecars := controllerPod().Containers[1:]
	g.Expect(sidecars).To(HaveLen(4))
	for _, sidecar := range sidecars {
		_, tag, _ := strings.Cut(sidecar.Image, ":")
		g.Expect(string(modules)).To(MatchRegexp(`kubernetes-csi/external-%s/v\d+ %s\b`, strings.TrimPrefix(sidecar.Name, "csi-"), regexp.QuoteMeta(tag)))
		// With --version it parses its flags, and connects to nothing.
		output, err := exec.CommandContext(t.Context(), testenv.Path(".tools", "bin", sidecar.Name), append(sidecar.Args, "--version")...).CombinedOutput()
		g.Expect(err).NotTo(HaveOccurred(), "%s", output)
		g.Expect(sidecar.VolumeMounts).NotTo(ContainElement(HaveField("Name", string(deploy.Infra))))
	}
}

func TestNoSidecarLeavesAFailedCallForLongAfterAnOutage(t *testing.T) {
	g, sidecars := NewWithT(t), controllerPod().Containers[1:]
	g.Expect(sidecars).To(HaveEach(HaveField("Args", ContainElement("--retry-interval-max=30s"))))
	g.Expect(sidecars).To(ContainElement(And(HaveField("Name", "csi-snapshotter"), HaveField("Args", ContainElement("--resync-period=1m")))))
}

func TestTheControllerNeedsNoStorageAndKeepsOffVirtualNodes(t *testing.T) {
	g := NewWithT(t)
	pod := &corev1.Pod{Spec: controllerPod()}
	for _, v := range pod.Spec.Volumes {
		g.Expect(v.Secret != nil || v.ConfigMap != nil || v.EmptyDir != nil && v.EmptyDir.SizeLimit != nil).To(BeTrue(), v.Name)
	}
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	g.Expect(nodeaffinity.GetRequiredNodeAffinity(pod).Match(host)).To(BeTrue())
	host.Labels["liqo.io/type"] = "virtual-node"
	g.Expect(nodeaffinity.GetRequiredNodeAffinity(pod).Match(host)).To(BeFalse())
}

func TestAKubeconfigKeepsTheServerAndNothingOfTheUser(t *testing.T) {
	g := NewWithT(t)
	kubeconfig, err := deploy.Kubeconfig(&rest.Config{Host: "https://api.example.com", BearerToken: "admin", TLSClientConfig: rest.TLSClientConfig{
		ServerName: "kubernetes", CAData: []byte("ca"), CertData: []byte("admin"), KeyData: []byte("admin"),
	}})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(string(kubeconfig)).To(And(
		ContainSubstring("server: https://api.example.com"), ContainSubstring("tls-server-name: kubernetes"), ContainSubstring("certificate-authority-data"),
		Not(ContainSubstring("admin")), Not(ContainSubstring("client-")),
	))
}

func TestThePodsTakeTheBridgesPlacementButKeepTheirOwnLabels(t *testing.T) {
	g := NewWithT(t)
	patient := corev1.Toleration{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists}
	driver := tenantDriver
	driver.Bridge = driver.Bridge.DeepCopy()
	driver.Bridge.Spec.Driver = infrav1.Driver{
		Replicas: new(int32(3)), PriorityClassName: "high", NodeSelector: map[string]string{"pool": "system"}, Tolerations: []corev1.Toleration{patient},
		Labels: map[string]string{"team": "storage", infrav1.BridgeLabel: "another"},
	}
	spec := driver.Deployment(deploy.Wiring{}).Spec
	g.Expect(spec.Replicas).To(HaveValue(BeEquivalentTo(3)))
	g.Expect(spec.Selector).To(Equal(tenantDriver.Deployment(deploy.Wiring{}).Spec.Selector), "it cannot be changed")
	g.Expect(spec.Template.Labels).To(And(HaveKeyWithValue("team", "storage"), HaveKeyWithValue(infrav1.BridgeLabel, "c")))
	g.Expect(spec.Template.Spec).To(And(
		HaveField("PriorityClassName", "high"),
		HaveField("NodeSelector", Equal(map[string]string{"pool": "system", corev1.LabelOSStable: "linux"})),
		HaveField("Tolerations", ConsistOf(patient, And(HaveField("Key", corev1.TaintNodeNotReady), HaveField("TolerationSeconds", HaveValue(BeEquivalentTo(30))))))))
}

func TestATolerationForSchedulingDoesNotKeepAPodOnASilentHost(t *testing.T) {
	own := corev1.Toleration{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
	driver := tenantDriver
	driver.Bridge = driver.Bridge.DeepCopy()
	driver.Bridge.Spec.Driver.Tolerations = []corev1.Toleration{own}
	NewWithT(t).Expect(driver.Deployment(deploy.Wiring{}).Spec.Template.Spec.Tolerations).To(ConsistOf(append(controllerPod().Tolerations, own)))
}
