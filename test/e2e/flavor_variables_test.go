package e2e_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
)

const (
	// awkwardText means something to YAML, to a shell and to clusterctl.
	awkwardText = `it's "mine": #1, \n ${HOME} $$ } [`
	sshKey      = "ssh-ed25519 AAAAC3Nza/+= " + awkwardText
	// numericName would be a number, were it not quoted.
	numericName = "2e3"
	customImage = "registry.invalid:5000/node:1"
)

var (
	endpointAnnotations = map[string]string{"example.com/note": awkwardText, "example.com/public": "true"}
	tenantAnnotations   = map[string]string{"example.com/pool": "007", "example.com/note": awkwardText}
)

// everyOption sets each optional variable that leaves a VM migratable.
func everyOption(more ...string) []string {
	return append([]string{
		"SSH_AUTHORIZED_KEY=" + sshKey, "NODE_VM_IMAGE_TEMPLATE=" + customImage, "SECONDARY_NETWORK=storage/vlan-7",
		"CONTROL_PLANE_INSTANCETYPE=" + numericName, "WORKER_INSTANCETYPE=" + numericName, `INFRA_RANGES=["198.18.0.0/15", "2001:db8::/32"]`,
		"CONTROL_PLANE_SERVICE_ANNOTATIONS=" + string(must(json.Marshal(endpointAnnotations))),
		"TENANT_SERVICE_ANNOTATIONS=" + string(must(json.Marshal(tenantAnnotations))),
		"TENANT_STORAGE_LIMIT=3Ti", "TENANT_VOLUME_LIMIT=30", "TENANT_SNAPSHOT_LIMIT=60",
	}, more...)
}

const workerGPUs = `WORKER_GPUS=[{"name": "gpu", "deviceName": "example.com/gpu"}]`

func generate(ctx context.Context, flavor string, variables []string, flags ...string) []byte {
	GinkgoHelper()
	return must(theLab.Generate(ctx, lab.ClusterSpec{Name: "variables", Namespace: corev1.NamespaceDefault}, lab.Template{Flavor: flavor, Variables: variables}, flags...))
}

func expectEveryClusterOption(spec infrav1.KubevirtClusterSpec) {
	GinkgoHelper()
	Expect(spec.TenantLoadBalancers.Annotations).To(Equal(tenantAnnotations))
	Expect(spec.Isolation.InfraRanges).To(ConsistOf("198.18.0.0/15", "2001:db8::/32"))
	if spec.ControlPlaneServiceTemplate.Spec.Type != infrav1.ServiceTypeNone {
		Expect(spec.ControlPlaneServiceTemplate.ObjectMeta.Annotations).To(Equal(endpointAnnotations))
	}
}

func expectLimits(manifest []byte, storage string, volumes, snapshots int32) {
	GinkgoHelper()
	Expect(objectsOf[infrav1.StorageBridge](manifest)).To(ConsistOf(HaveField("Spec.Limits", And(
		HaveField("Storage.String()", storage), HaveField("Volumes", &volumes), HaveField("Snapshots", &snapshots)))))
}

var _ = Describe("The flavours", Label("network"), func() {
	It("list each of their variables as optional, and the manual has them all", func(ctx context.Context) {
		manual := string(must(os.ReadFile(testenv.Path("docs", "reference", "templates.md"))))
		files := must(filepath.Glob(testenv.Path("templates", "cluster-template*.yaml")))
		Expect(files).To(HaveLen(len(flavors)))
		for _, file := range files {
			flavor := strings.TrimPrefix(strings.TrimSuffix(strings.TrimPrefix(filepath.Base(file), "cluster-template"), ".yaml"), "-")
			listed := string(generate(ctx, flavor, nil, "--list-variables"))
			Expect(listed).To(HavePrefix("\nOptional Variables:"), file)
			for _, use := range regexp.MustCompile(`\$\{([A-Z]\w+)`).FindAllStringSubmatch(string(must(os.ReadFile(file))), -1) {
				Expect(listed).To(ContainSubstring("- "+use[1]+" "), file)
				Expect(manual).To(ContainSubstring("`" + use[1] + "`"))
			}
		}
	})

	for _, flavor := range flavors {
		if flavor == "topology" {
			continue // Only a running Cluster API shows what the class makes of it.
		}
		It("give, with no variable, load balancers, isolation, limits and a bridged interface: "+flavor, func(ctx context.Context) {
			manifest := generate(ctx, flavor, nil)
			expectLimits(manifest, "1Ti", 100, 200)
			Expect(objectsOf[infrav1.KubevirtCluster](manifest)).To(ConsistOf(And(
				HaveField("Spec.TenantLoadBalancers", HaveValue(BeZero())), HaveField("Spec.Isolation", HaveValue(BeZero())))))
			Expect(objectsOf[infrav1.KubevirtMachineTemplate](manifest)).To(HaveEach(WithTransform(
				func(t infrav1.KubevirtMachineTemplate) kubevirtv1.Interface {
					return vmOf(t.Spec.Template.Spec).Template.Spec.Domain.Devices.Interfaces[0]
				}, Equal(*kubevirtv1.DefaultBridgeNetworkInterface()))))
			Expect(string(manifest)).NotTo(MatchRegexp(`users:|instancetype:|gpus:|secondary|null|kind: Deployment`))
		})

		It("take every option, and keep its text: "+flavor, func(ctx context.Context) {
			manifest := generate(ctx, flavor, everyOption(workerGPUs))
			expectAccepted(ctx, manifest)
			expectLimits(manifest, "3Ti", 30, 60)
			expectEveryClusterOption(objectsOf[infrav1.KubevirtCluster](manifest)[0].Spec)
			for _, template := range objectsOf[infrav1.KubevirtMachineTemplate](manifest) {
				vm := vmOf(template.Spec.Template.Spec)
				domain := vm.Template.Spec.Domain
				Expect(vm.Instancetype.Name).To(Equal(numericName))
				Expect(domain).To(And(HaveField("CPU", BeNil()), HaveField("Memory", BeNil())))
				Expect(domain.Devices.Interfaces).To(ContainElement(And(HaveField("Name", "secondary"), HaveField("Bridge", Not(BeNil())))))
				Expect(vm.Template.Spec.Networks).To(ContainElement(And(HaveField("Name", "secondary"), HaveField("Multus.NetworkName", "storage/vlan-7"))))
				if strings.HasSuffix(template.Name, "control-plane") {
					Expect(domain.Devices.GPUs).To(BeEmpty())
				} else {
					Expect(domain.Devices.GPUs).To(ConsistOf(kubevirtv1.GPU{Name: "gpu", DeviceName: "example.com/gpu"}))
				}
			}
			for _, obj := range documents(manifest) {
				if obj.GetKind() == "KamajiControlPlane" {
					Expect(obj.Object["spec"]).To(HaveKeyWithValue("network", HaveKeyWithValue("serviceAnnotations", HaveKeyWithValue("example.com/note", awkwardText))))
				}
			}
		})
	}

	It("look for the Secret that `berth credentials secret` writes", func(ctx context.Context) {
		name := objectsOf[infrav1.KubevirtCluster](generate(ctx, "external-infra", nil))[0].Spec.InfraClusterSecretRef.Name
		help, _ := runBerth(ctx, "credentials", "secret", "--help")
		Expect(help).To(MatchRegexp(`--secret-name .*\(default "%s"\)`, name))
	})

	It("have the pod range of the CNI add-on", func(ctx context.Context) {
		var values struct {
			PodCIDR string `json:"podCidr"`
		}
		Expect(yaml.Unmarshal(must(os.ReadFile(testenv.Path("templates", "addons", "flannel-values.yaml"))), &values)).To(Succeed())
		Expect(objectsOf[clusterv1.Cluster](generate(ctx, "", nil))[0].Spec.ClusterNetwork.Pods.CIDRBlocks).To(ConsistOf(values.PodCIDR))
	})
})
