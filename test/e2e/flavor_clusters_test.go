package e2e_test

import (
	"context"
	"encoding/json"
	"os"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

var shippedClass = testenv.Path("templates", "clusterclass-berth.yaml")

// applyClass applies a ClusterClass's file, and waits until Cluster API has taken it in.
func applyClass(ctx context.Context, namespace, file string) {
	GinkgoHelper()
	Expect(client.IgnoreAlreadyExists(management.Create(ctx, &corev1.Namespace{ObjectMeta: named("", namespace)}))).To(Succeed())
	for _, obj := range slices.Backward(documents(must(os.ReadFile(file)))) {
		obj.SetNamespace(namespace)
		Expect(testenv.Apply(ctx, management, must(json.Marshal(obj)))).To(Succeed())
	}
	Eventually(ctx, reread(management, &clusterv1.ClusterClass{ObjectMeta: named(namespace, "berth")})).Should(
		Satisfy(func(class *clusterv1.ClusterClass) bool { return class.Status.ObservedGeneration == class.Generation }))
}

func classVariable(name, value string) clusterv1.ClusterVariable {
	return clusterv1.ClusterVariable{Name: name, Value: apiextensionsv1.JSON{Raw: []byte(value)}}
}

func inTopology(deployment string) client.MatchingLabels {
	return client.MatchingLabels{clusterv1.ClusterTopologyMachineDeploymentNameLabel: deployment}
}

// The clusters come up together, as Cluster API spends most of that time waiting.
var _ = Describe("Where KubeVirt's default binding is masquerade,", Label("network"), Ordered, ContinueOnFailure, func() {
	var migratable, multus, classy, older *lab.Cluster
	classOptions := func() []string {
		return everyOption(workerGPUs, "WORKER_MACHINE_COUNT=1", "NETWORK_MODE=Multus", "CONTROL_PLANE_SERVICE_TYPE=LoadBalancer")
	}
	one := func(ctx context.Context, cluster *lab.Cluster, labels client.MatchingLabels) lab.Machine {
		GinkgoHelper()
		return must(cluster.AwaitMachines(ctx, 1, labels))[0]
	}

	BeforeAll(func(ctx context.Context) {
		configure := func(ctx context.Context, network *kubevirtv1.NetworkConfiguration) {
			installed := must(reread(management, &kubevirtv1.KubeVirt{ObjectMeta: named(virt.Namespace, virt.Name)})(ctx))
			edit(ctx, management, installed, func(kv *kubevirtv1.KubeVirt) { kv.Spec.Configuration.NetworkConfiguration = network })
		}
		configure(ctx, &kubevirtv1.NetworkConfiguration{NetworkInterface: string(kubevirtv1.MasqueradeInterface)})
		DeferCleanup(func(ctx context.Context) { configure(ctx, nil) })
		create(ctx, management, &instancetypev1.VirtualMachineClusterInstancetype{ObjectMeta: named("", numericName), Spec: instancetypev1.VirtualMachineInstancetypeSpec{
			CPU: instancetypev1.CPUInstancetype{Guest: 3}, Memory: instancetypev1.MemoryInstancetype{Guest: resource.MustParse("2Gi")},
		}})
		go theLab.Management.ServeLoadBalancers(untilCleanup())

		migratable = must(theLab.CreateCluster(ctx, lab.ClusterSpec{Name: "migratable"}, lab.Template{Flavor: "migratable", Variables: everyOption("WORKER_MACHINE_COUNT=1")}))
		multus = must(theLab.CreateCluster(ctx, lab.ClusterSpec{Name: "multus"}, lab.Template{Flavor: "multus", Variables: []string{"WORKER_MACHINE_COUNT=1"}}))

		applyClass(ctx, "classy", shippedClass)
		classy = theLab.Cluster(lab.ClusterSpec{Name: "classy"})
		cluster := &objectsOf[clusterv1.Cluster](must(theLab.Generate(ctx, lab.ClusterSpec{Name: "classy"}, lab.Template{Flavor: "topology", Variables: classOptions()})))[0]
		for name, network := range map[string]string{"migratable": `{"mode": "Migratable"}`, "multus": `{"mode": "Multus"}`} {
			cluster.Spec.Topology.Workers.MachineDeployments = append(cluster.Spec.Topology.Workers.MachineDeployments, clusterv1.MachineDeploymentTopology{
				Class: "worker", Name: name, Replicas: new(int32(1)),
				Variables: clusterv1.MachineDeploymentVariables{Overrides: []clusterv1.ClusterVariable{classVariable("network", network)}},
			})
		}
		Expect(management.Create(ctx, cluster)).To(Succeed())

		applyClass(ctx, "older", testenv.Path("test", "e2e", "testdata", "clusterclass-first.yaml"))
		older = theLab.Cluster(lab.ClusterSpec{Name: "older"})
		Expect(management.Create(ctx, &clusterv1.Cluster{ObjectMeta: named("older", "older"), Spec: clusterv1.ClusterSpec{Topology: clusterv1.Topology{
			ClassRef: clusterv1.ClusterClassRef{Name: "berth"}, Version: "v1.34.1", ControlPlane: clusterv1.ControlPlaneTopology{Replicas: new(int32(1))},
			Workers: clusterv1.WorkersTopology{MachineDeployments: []clusterv1.MachineDeploymentTopology{{Class: "worker", Name: "md-0", Replicas: new(int32(1))}}},
		}}})).To(Succeed())

		DeferCleanup(func(ctx context.Context) {
			clusters, ended := []*lab.Cluster{migratable, multus, classy, older}, make(chan error)
			for _, cluster := range clusters {
				go func() { ended <- cluster.Delete(ctx) }()
			}
			for range clusters {
				Expect(<-ended).To(Succeed())
			}
		})
	})

	It("a worker of the flavours migratable and multus, and of the class's two modes, is bridged and leaves a drained host alive", func(ctx context.Context) {
		type worker struct {
			cluster *lab.Cluster
			lab.Machine
		}
		workers := []worker{
			{migratable, one(ctx, migratable, lab.InDeployment("migratable-md-0"))}, {multus, one(ctx, multus, lab.InDeployment("multus-md-0"))},
			{classy, one(ctx, classy, inTopology("migratable"))}, {classy, one(ctx, classy, inTopology("multus"))},
		}
		var drains []<-chan error
		for _, w := range workers {
			Expect(w.VMI.Spec.Domain.Devices.Interfaces).To(HaveEach(HaveField("Bridge", Not(BeNil()))))
			drains = append(drains, startDrain(w.cluster, w.Host.Name, kubevirtv1.CreatedByLabel+"="+string(w.VMI.UID)))
		}
		for i, w := range workers {
			Eventually(ctx, drains[i]).Should(Receive(Succeed()))
			Eventually(ctx, kubevirtMachine(w.cluster, w.KubevirtMachine.Name)).Should(haveCondition(infrav1.EvacuatedCondition, metav1.ConditionTrue, infrav1.ReasonMigrated))
			after := must(w.cluster.AwaitMachine(ctx, w.Name))
			Expect(after.Host.Name).NotTo(Equal(w.Host.Name))
			Expect(after.VMI.UID).To(Equal(w.VMI.UID))
			Expect(after.Node.Status.NodeInfo.BootID).To(Equal(w.Node.Status.NodeInfo.BootID))
		}
	})

	It("the control plane of multus can migrate too, and reports only its Multus address", func(ctx context.Context) {
		m := one(ctx, multus, lab.InControlPlane())
		Expect(m.VMI.IsMigratable()).To(BeTrue())
		Expect(m.VMI.Status.Interfaces).To(HaveExactElements(HaveField("Name", "default"), HaveField("Name", "service")))
		Expect(addressesOf(m, clusterv1.MachineInternalIP)).To(HaveEach(BeElementOf(m.VMI.Status.Interfaces[0].IPs)))
	})

	It("every option reaches the infra cluster, and the key reaches cloud-init as it was given", func(ctx context.Context) {
		for cluster, workers := range map[*lab.Cluster]client.MatchingLabels{migratable: lab.InDeployment("migratable-md-0"), classy: inTopology("md-0")} {
			expectEveryClusterOption(must(cluster.KubevirtCluster(ctx)).Spec)
			for _, m := range []lab.Machine{one(ctx, cluster, lab.InControlPlane()), one(ctx, cluster, workers)} {
				Expect(m.VMI.Spec.Domain.CPU.Sockets).To(BeEquivalentTo(3))
				Expect(m.VMI.Spec.Volumes[0].ContainerDisk.Image).To(Equal(customImage))
				cloudInit := m.VMI.Spec.Volumes[1].CloudInitNoCloud
				var network struct{ Ethernets map[string]any }
				Expect(yaml.Unmarshal([]byte(cloudInit.NetworkData), &network)).To(Succeed())
				Expect(network.Ethernets).To(HaveLen(2*len(m.VMI.Status.Interfaces)), "two names for each interface")

				var config struct {
					Users []struct {
						Keys []string `json:"ssh_authorized_keys"`
					}
				}
				userdata := must(reread(management, &corev1.Secret{ObjectMeta: named(m.Namespace, cloudInit.UserDataSecretRef.Name)})(ctx))
				Expect(yaml.Unmarshal(userdata.Data["userdata"], &config)).To(Succeed())
				Expect(config.Users).To(ConsistOf(HaveField("Keys", ConsistOf(sshKey))))
			}
			service := &corev1.Service{ObjectMeta: named(cluster.InfraNamespace, cluster.Name+"-lb")}
			Expect(reread(management, service)(ctx)).To(HaveField("Annotations", HaveKeyWithValue("example.com/note", awkwardText)))
		}
	})

	It("the class makes the machines that the flavours make", func(ctx context.Context) {
		expectSame := func(template infrav1.KubevirtMachineTemplate, labels client.MatchingLabels) {
			GinkgoHelper()
			got, want := one(ctx, classy, labels).KubevirtMachine.Spec, template.Spec.Template.Spec
			Expect(vmOf(got).Template).To(BeComparableTo(vmOf(want).Template))
			Expect(got.Network).To(Equal(want.Network))
		}
		templates := objectsOf[infrav1.KubevirtMachineTemplate](generate(ctx, "multus", classOptions()))
		expectSame(templates[0], lab.InControlPlane())
		expectSame(templates[1], inTopology("md-0"))
		for _, flavor := range []string{"migratable", "multus"} {
			expectSame(objectsOf[infrav1.KubevirtMachineTemplate](generate(ctx, flavor, []string{"NODE_VM_IMAGE_TEMPLATE=" + customImage}))[1], inTopology(flavor))
		}
	})

	It("a cluster of the first ClusterClass does not change under this one, until it takes the topology flavour's variables", func(ctx context.Context) {
		one(ctx, older, inTopology("md-0"))
		deployment := func() clusterv1.MachineDeployment {
			return listIn[clusterv1.MachineDeploymentList](ctx, management, older.Namespace).Items[0]
		}
		// A template that the class changes is replaced, so the references tell of any rollout.
		specs := func() []any {
			return []any{
				must(older.KubevirtCluster(ctx)).Spec, deployment().Spec.Template.Spec,
				listIn[controlplanev1.KubeadmControlPlaneList](ctx, theLab.Kubeadm, older.Namespace).Items[0].Spec,
			}
		}
		before := specs()

		applyClass(ctx, older.Namespace, shippedClass)
		// Deployments come last in a reconcile, so this label shows that a whole one has used the new class.
		edit(ctx, management, must(older.Object(ctx)), func(c *clusterv1.Cluster) {
			c.Spec.Topology.Workers.MachineDeployments[0].Metadata.Labels = map[string]string{"seen": "yes"}
		})
		Eventually(ctx, deployment).Should(HaveField("Labels", HaveKey("seen")))
		Expect(specs()).To(Equal(before))

		edit(ctx, management, must(older.Object(ctx)), func(c *clusterv1.Cluster) {
			c.Spec.Topology.Variables = objectsOf[clusterv1.Cluster](generate(ctx, "topology", nil))[0].Spec.Topology.Variables
		})
		Eventually(ctx, older.KubevirtCluster).Should(And(HaveField("Spec.TenantLoadBalancers", Not(BeNil())), HaveField("Spec.Isolation", Not(BeNil()))))
		Eventually(ctx, func() kubevirtv1.VirtualMachineInstanceSpec {
			template := &infrav1.KubevirtMachineTemplate{ObjectMeta: named(older.Namespace, deployment().Spec.Template.Spec.InfrastructureRef.Name)}
			// The one that is being replaced may have gone.
			if template, err := reread(management, template)(ctx); err == nil {
				return vmOf(template.Spec.Template.Spec).Template.Spec
			}
			return kubevirtv1.VirtualMachineInstanceSpec{}
		}).Should(And(
			HaveField("Domain.Devices.Interfaces", ConsistOf(*kubevirtv1.DefaultBridgeNetworkInterface())),
			HaveField("Networks", ConsistOf(*kubevirtv1.DefaultPodNetwork())),
		))
	})
})
