package e2e_test

import (
	"context"
	"encoding/json"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// One story, so that its slow steps overlap: clusters come up from the flavours in the lab's management cluster, and three of
// them move to a second management cluster, where Helm, and then clusterctl, install Berth.
var _ = Describe("An operator with a release", Label("install"), Ordered, ContinueOnFailure, func() {
	// Not berth-system, which the files in config/ name.
	const helmNamespace = "providers"
	var (
		remote, fenced, local, cloud, classy *lab.Cluster
		second                               *lab.ManagementCluster
		berth                                *lab.Installed
	)
	helm := func(ctx context.Context, args ...string) {
		GinkgoHelper()
		must(release().Helm(ctx, second.APIServer, append(args, "--namespace="+helmNamespace)...))
	}

	BeforeAll(func(ctx context.Context) {
		credential := lab.Credential{Infra: external(), Namespace: "remote-vms", Secret: client.ObjectKey{Namespace: "flavor-remote", Name: "infra-credential"}}
		Expect(theLab.IssueCredential(ctx, credential, "manager")).To(Succeed())
		classy = createFlavor(ctx, "topology", lab.ClusterSpec{Name: "flavor-class"})
		remote = createFlavor(ctx, "external-infra", lab.ClusterSpec{Name: "flavor-remote", Credential: &credential})
		fenced = createStrandable(ctx)
		local = createFlavor(ctx, "lb", lab.ClusterSpec{Name: "flavor-lb"})
		cloud = createFlavor(ctx, "kccm", lab.ClusterSpec{Name: "flavor-kccm"})
		Expect(remote.StartDriver(ctx)).To(Succeed())
		go theLab.Management.ServeLoadBalancers(untilCleanup())
		go external().ServeLoadBalancers(untilCleanup())

		second = must(theLab.StartManagementCluster(ctx, "second", release()))
		DeferCleanup(second.Stop)
		helm(ctx, "install", "berth", release().Chart, "--create-namespace")
		berth = must(second.RunBerth(ctx, helmNamespace))
		DeferCleanup(func() { berth.Stop() })
	})

	It("gets from Helm a manager that holds its lease and shows metrics only to their readers", func(ctx context.Context) {
		lease := &coordinationv1.Lease{ObjectMeta: named(helmNamespace, "controller-leader-election-berth")}
		Eventually(ctx, reread(second.Client, lease)).Should(HaveField("Spec.HolderIdentity", HaveValue(Not(BeEmpty()))))

		create(ctx, second.Client, &corev1.ServiceAccount{ObjectMeta: named(helmNamespace, "scraper")})
		token := must(second.ServiceAccount(ctx, helmNamespace, "scraper")).BearerToken
		Eventually(ctx, scrape).WithArguments(berth, "").Should(Equal(http.StatusUnauthorized))
		Expect(scrape(ctx, berth, must(second.ServiceAccount(ctx, helmNamespace, "berth-manager")).BearerToken)).To(Equal(http.StatusForbidden))
		create(ctx, second.Client, &rbacv1.ClusterRoleBinding{
			ObjectMeta: named("", "scraper"),
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "berth-metrics-reader"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: helmNamespace, Name: "scraper"}},
		})
		Eventually(ctx, scrape).WithArguments(berth, token).Should(Equal(http.StatusOK))
	})

	It("keeps the webhook's certificate across a Helm upgrade, and templates immutable", func(ctx context.Context) {
		secret := reread(second.Client, &corev1.Secret{ObjectMeta: named(helmNamespace, "berth-webhook-generated")})
		before := must(secret(ctx))
		helm(ctx, "upgrade", "berth", release().Chart, "--reuse-values")
		Expect(must(secret(ctx)).Data).To(Equal(before.Data))
		expectImmutableTemplates(ctx, second.Client)
	})

	It("sees the kubeadm flavours come up", func(ctx context.Context) {
		for _, cluster := range []*lab.Cluster{classy, remote, local, cloud} {
			must(cluster.AwaitMachines(ctx, 2, nil))
			Eventually(ctx, cluster.Object).Should(beAvailable())
			Eventually(ctx, cluster.Bridge).Should(HaveField("Status.DefaultClass", storage.Replicated))
		}
		Expect(management.Delete(ctx, must(cloud.Object(ctx)))).To(Succeed())

		// The last spec sees this upgrade through.
		edit(ctx, management, must(classy.Object(ctx)), func(c *clusterv1.Cluster) {
			c.Spec.Topology.Version = "v1.34.2"
			c.Spec.Topology.Workers.MachineDeployments[0].Variables.Overrides = []clusterv1.ClusterVariable{
				{Name: "rootDisk", Value: apiextensionsv1.JSON{Raw: must(json.Marshal(map[string]string{"storageClassName": storage.ZoneB}))}},
			}
		})
	})

	It("moves a cluster with its bridge and credential, and no VM or volume notices", func(ctx context.Context) {
		expectSeamlessMove(ctx, remote, second)
	})

	It("moves a cluster while a host awaits fencing, and its volume is freed only by the taint", func(ctx context.Context) {
		expectFenceToSurviveMove(ctx, fenced, second)
	})

	It("is stopped from losing a cluster on local infra that moves without a credential, and can add one", func(ctx context.Context) {
		expectLocalMoveIsCaught(ctx, local, second)
	})

	It("keeps every cluster when the chart is uninstalled", func(ctx context.Context) {
		berth.Stop()
		helm(ctx, "uninstall", "berth")
		Expect(lookUp(second.Client, &appsv1.Deployment{ObjectMeta: named(helmNamespace, "berth-manager")})(ctx)).To(beNotFound())
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: named("", "kubevirtmachines."+infrav1.GroupVersion.Group)}
		Expect(reread(second.Client, crd)(ctx)).To(HaveField("DeletionTimestamp", BeNil()))
	})

	It("gets from Helm, beside CAPK, a manager that serves bridges and leaves machines alone", func(ctx context.Context) {
		helm(ctx, "install", "berth", release().Chart, "--set=besideCAPK=true")
		machine := &listIn[infrav1.KubevirtMachineList](ctx, second.Client, remote.Namespace).Items[0]
		Expect(second.Client.Status().Patch(ctx, machine, client.RawPatch(types.MergePatchType, []byte(`{"status":{"host":"as-capk-left-it"}}`)))).To(Succeed())
		deployment := &listIn[appsv1.DeploymentList](ctx, second.Client, remote.Namespace).Items[0]
		Expect(second.Client.Delete(ctx, deployment)).To(Succeed())

		berth = must(second.RunBerth(ctx, helmNamespace))
		Eventually(ctx, lookUp(second.Client, deployment)).Should(Succeed())
		berth.Stop()

		Expect(reread(second.Client, machine)(ctx)).To(HaveField("Status.Host", "as-capk-left-it"))
		helm(ctx, "uninstall", "berth")
	})

	It("gets from clusterctl a remote-only manager that may not use KubeVirt here, and that scales and deletes clusters", func(ctx context.Context) {
		runInShell(ctx, tutorialCommands()[:1], append(release().Environment(second.APIServer), "BERTH_REMOTE_ONLY=true"))
		berth = must(second.RunBerth(ctx, "berth-system"))

		Expect(managerMayList(ctx, second, infrav1.GroupVersion.Group, "kubevirtmachines")).To(BeTrue())
		for group, resource := range map[string]string{"kubevirt.io": "virtualmachines", "cdi.kubevirt.io": "datavolumes", "storage.k8s.io": "storageclasses"} {
			Expect(managerMayList(ctx, second, group, resource)).To(BeFalse(), resource)
		}
		expectImmutableTemplates(ctx, second.Client)

		edit(ctx, second.Client, &clusterv1.MachineDeployment{ObjectMeta: named(local.Namespace, local.Name+"-md-0")},
			func(md *clusterv1.MachineDeployment) { md.Spec.Replicas = new(int32(2)) })
		Expect(second.Client.Delete(ctx, &clusterv1.Cluster{ObjectMeta: named(remote.Namespace, remote.Name)})).To(Succeed())
		Eventually(ctx, func() []clusterv1.Machine {
			return listIn[clusterv1.MachineList](ctx, second.Client, local.Namespace).Items
		}).
			Should(And(HaveLen(3), HaveEach(HaveField("Status.NodeRef.Name", Not(BeEmpty())))))

		Expect(second.Client.Delete(ctx, &clusterv1.Cluster{ObjectMeta: named(local.Namespace, local.Name)})).To(Succeed())
		for _, cluster := range []*lab.Cluster{remote, fenced, local} {
			Eventually(ctx, lookUp(second.Client, &clusterv1.Cluster{ObjectMeta: named(cluster.Namespace, cluster.Name)})).Should(beNotFound())
			Expect(listIn[kubevirtv1.VirtualMachineList](ctx, cluster.Infra.Client, cluster.InfraNamespace).Items).To(BeEmpty())
		}
	})

	It("upgrades a cluster of the ClusterClass to a new version, and its workers to a zonal disk", func(ctx context.Context) {
		Eventually(ctx, func() []clusterv1.Machine {
			return listIn[clusterv1.MachineList](ctx, management, classy.Namespace).Items
		}).
			Should(And(HaveLen(2), HaveEach(HaveField("Spec.Version", "v1.34.2"))))

		controlPlane := must(classy.AwaitMachines(ctx, 1, lab.InControlPlane()))[0]
		Expect(controlPlane.VM.Spec.Template.Spec.Volumes[0].ContainerDisk.Image).To(HaveSuffix(":v1.34.2"))
		worker := must(classy.AwaitMachines(ctx, 1, client.MatchingLabels{clusterv1.ClusterTopologyMachineDeploymentNameLabel: "md-0"}))[0]
		Expect(worker.VM.Spec.DataVolumeTemplates[0].Spec.Source.Registry.URL).To(HaveValue(HaveSuffix(":v1.34.2")))
		expectPlacement(worker, hosts.Region, hosts.ZoneB)
		Eventually(ctx, classy.Object).Should(beAvailable())
	})
})

// createFlavor applies what clusterctl generates from the release, with one worker.
func createFlavor(ctx context.Context, flavor string, spec lab.ClusterSpec) *lab.Cluster {
	GinkgoHelper()
	Expect(client.IgnoreAlreadyExists(management.Create(ctx, &corev1.Namespace{ObjectMeta: named("", spec.Name)}))).To(Succeed())
	Expect(testenv.Apply(ctx, management, renderFlavor(ctx, flavor, spec.Name, "WORKER_MACHINE_COUNT=1"))).To(Succeed())
	cluster := theLab.Cluster(spec)
	DeferCleanup(cluster.Delete)
	return cluster
}

func scrape(ctx context.Context, berth *lab.Installed, token string) (status int, err error) {
	// The metrics server signs its own certificate.
	httpClient := must(rest.HTTPClientFor(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}))
	url := "https://" + berth.Address(intstr.FromString("metrics")).String() + "/metrics"
	response, err := httpClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func managerMayList(ctx context.Context, second *lab.ManagementCluster, group, resource string) bool {
	GinkgoHelper()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               "system:serviceaccount:berth-system:berth-manager",
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Group: group, Resource: resource},
	}}
	Expect(second.Client.Create(ctx, review)).To(Succeed())
	return review.Status.Allowed
}

func expectImmutableTemplates(ctx context.Context, c client.Client) {
	GinkgoHelper()
	machine := &infrav1.KubevirtMachineTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "frozen-"}}
	machine.Spec.Template.Spec.VirtualMachineTemplate.Spec.Raw = []byte(`{"future":1}`)
	cluster := &infrav1.KubevirtClusterTemplate{ObjectMeta: machine.ObjectMeta}
	cluster.Spec.Template.Spec.ControlPlaneEndpoint.Port = 1
	for _, kind := range []struct {
		template     client.Object
		change, path string
	}{
		{machine, `{"virtualMachineTemplate":{"spec":{"future":2}}}`, "virtualMachineTemplate.spec.future"},
		{cluster, `{"controlPlaneEndpoint":{"port":2}}`, "controlPlaneEndpoint.port"},
	} {
		Expect(c.Create(ctx, kind.template)).To(Succeed())
		patch := func(metadata, template string, options ...client.PatchOption) error {
			text := `{"metadata":` + metadata + `,"spec":{"template":` + template + `}}`
			return c.Patch(ctx, kind.template, client.RawPatch(types.MergePatchType, []byte(text)), options...)
		}
		change, fromTopology := `{"spec":`+kind.change+`}`, `{"annotations":{"`+clusterv1.TopologyDryRunAnnotation+`":""}}`
		refused := MatchError(ContainSubstring("spec.template.spec." + kind.path + ": Forbidden: a template is immutable"))

		// The API server takes a moment to notice a new webhook.
		Eventually(ctx, func() error { return patch(`{}`, change, client.DryRunAll) }).Should(refused)
		Expect(patch(`{}`, change)).To(refused)
		Expect(patch(fromTopology, change)).To(refused)
		Expect(patch(fromTopology, change, client.DryRunAll)).To(Succeed())
		Expect(patch(`{"labels":{"a":"b"}}`, `{"metadata":{"labels":{"c":"d"}}}`)).To(Succeed())
	}
}
