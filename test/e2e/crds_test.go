package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// helmOn runs helm without the release, which takes long to build.
func helmOn(ctx context.Context, server *controlplane.APIServer, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, controlplane.Tool("helm"), args...)
	cmd.Env = append(lab.Environment(server), "HOME="+theLab.Path("helm"))
	return controlplane.Output(cmd)
}

// runUpgradeJob plays the kubelet for the Job that a `helm upgrade` waits for, and returns its log. An image, if given, replaces the Job's.
func runUpgradeJob(ctx context.Context, server *controlplane.APIServer, namespace, image string, upgrade func()) string {
	GinkgoHelper()
	upgraded := make(chan struct{})
	go func() {
		defer close(upgraded)
		defer GinkgoRecover()
		upgrade()
	}()
	var pods corev1.PodList
	Eventually(ctx, func() ([]corev1.Pod, error) {
		Expect(upgraded).NotTo(BeClosed(), "Helm did not wait for a Job")
		err := server.Client.List(ctx, &pods, client.HasLabels{batchv1.JobNameLabel}, client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded))})
		return pods.Items, err
	}).Should(HaveLen(1))
	pod, runner := &pods.Items[0], lab.DriverRunner(theLab.Supervisor, server)
	template := listIn[batchv1.JobList](ctx, server.Client, namespace).Items[0].Spec.Template
	expectModestPod(template.Spec, nil)
	template.Spec.Containers[0].Image = cmp.Or(image, template.Spec.Containers[0].Image)
	runner.Restarts = true // Its end is no crash.
	running := must(runner.Start(ctx, namespace, pod.Name, template))
	defer running.Stop()
	process := running.Containers[pod.Spec.Containers[0].Name]
	Expect(process.Await(ctx, func(context.Context) error { return errors.New("it still runs") })).To(MatchError(ContainSubstring("(exit status 0)")))
	base := client.MergeFrom(pod.DeepCopy())
	pod.Status.Phase = corev1.PodSucceeded
	Expect(server.Client.Status().Patch(ctx, pod, base)).To(Succeed())
	Eventually(ctx, upgraded).Should(BeClosed())
	return process.Tail(10)
}

var _ = Describe("A Helm release with skipCRDs", Label("fleet"), Ordered, func() {
	const namespace = "providers"
	var (
		server *controlplane.APIServer
		// shipped are by kind.
		shipped = map[string]apiextensionsv1.CustomResourceDefinition{}
	)
	helm := func(ctx context.Context, verb string, args ...string) error {
		_, err := helmOn(ctx, server, append([]string{verb, "berth", testenv.Path("charts", "berth"), "--namespace=" + namespace}, args...)...)
		return err
	}
	// outdate writes a CRD as an earlier release had it, without the fields of its status.
	outdate := func(ctx context.Context, kind, writer string) {
		GinkgoHelper()
		crd, live := new(shipped[kind]).DeepCopy(), &apiextensionsv1.CustomResourceDefinition{}
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"] = apiextensionsv1.JSONSchemaProps{Type: "object"}
		if server.Client.Get(ctx, client.ObjectKeyFromObject(crd), live) != nil {
			Expect(server.Client.Create(ctx, crd, client.FieldOwner(writer))).To(Succeed())
		} else {
			edit(ctx, client.WithFieldOwner(server.Client, writer), live, func(live *apiextensionsv1.CustomResourceDefinition) { live.Spec.Versions = crd.Spec.Versions })
		}
	}
	upToDate := func(ctx context.Context) (kinds []string) {
		for _, crd := range listIn[apiextensionsv1.CustomResourceDefinitionList](ctx, server.Client, "").Items {
			if equality.Semantic.DeepEqual(shipped[crd.Spec.Names.Kind].Spec.Versions, crd.Spec.Versions) {
				kinds = append(kinds, crd.Spec.Names.Kind)
			}
		}
		return kinds
	}
	upgrade := func(ctx context.Context, args ...string) string {
		GinkgoHelper()
		return runUpgradeJob(ctx, server, namespace, "", func() { Expect(helm(ctx, "upgrade", args...)).To(Succeed()) })
	}

	BeforeAll(func(ctx context.Context) {
		server = must(theLab.Etcd.StartAPIServer(ctx, controlplane.Options{Name: "switched"}))
		DeferCleanup(server.Kill)
		DeferCleanup(must(server.StartControllerManager(ctx)).Kill)
		for _, file := range must(filepath.Glob(testenv.Path("config", "crd", "*.yaml"))) {
			crd := objectsOf[apiextensionsv1.CustomResourceDefinition](must(os.ReadFile(file)))[0]
			shipped[crd.Spec.Names.Kind] = crd
		}
		for _, kind := range []string{"KubevirtCluster", "KubevirtMachine", "KubevirtMachineTemplate", "StorageBridge"} {
			outdate(ctx, kind, "kubectl")
		}
		outdate(ctx, "KubevirtClusterTemplate", "kustomize-controller")
		Expect(helm(ctx, "install", "--create-namespace", "--set=skipCRDs=true,image="+lab.DriverImage)).To(Succeed())
		Expect(upToDate(ctx)).To(BeEmpty())
	})

	It("gets its CRDs updated and completed by a plain upgrade, but for one that Flux keeps, and keeps no permission for it", func(ctx context.Context) {
		Expect(upgrade(ctx)).To(ContainSubstring("left %s to kustomize-controller", shipped["KubevirtClusterTemplate"].Name))
		Expect(upToDate(ctx)).To(ConsistOf("KubevirtCluster", "KubevirtMachine", "KubevirtMachineTemplate", "StorageBridge", "VolumeRelocation"))
		Expect(lookUp(server.Client, &rbacv1.ClusterRoleBinding{ObjectMeta: named("", "berth-update-crds")})(ctx)).To(beNotFound())
	})

	It("leaves CAPK's kinds alone beside CAPK", func(ctx context.Context) {
		outdate(ctx, "KubevirtMachine", "kubectl")
		outdate(ctx, "StorageBridge", "kubectl")
		upgrade(ctx, "--reuse-values", "--set=besideCAPK=true")
		Expect(upToDate(ctx)).To(And(ContainElement("StorageBridge"), Not(ContainElement("KubevirtMachine"))))
	})

	It("runs no Job with updateCRDs=false", func(ctx context.Context) {
		outdate(ctx, "StorageBridge", "kubectl")
		Expect(helm(ctx, "upgrade", "--reuse-values", "--set=updateCRDs=false", "--timeout=1m")).To(Succeed())
		Expect(upToDate(ctx)).NotTo(ContainElement("StorageBridge"))
	})
})
