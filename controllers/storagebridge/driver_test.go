package storagebridge_test

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/testenv"
)

const (
	controllerReady = infrav1.ControllerReadyCondition
	pluginReady     = infrav1.NodePluginReadyCondition
)

func inTenant(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: deploy.TenantNamespace, Name: name}
}

// read waits for an object, and fills it in.
func read[T client.Object](f *fixture, s *testenv.Server, obj T) T {
	f.T.Helper()
	f.Eventually(controllertest.Read(f.Fixture, s, obj)).ShouldNot(BeNil())
	return obj
}

func (f *fixture) deployment() *appsv1.Deployment {
	return read(f, f.Management, &appsv1.Deployment{ObjectMeta: f.Meta("c-berth-csi")})
}

func (f *fixture) daemonSet() *appsv1.DaemonSet {
	return read(f, f.tenant, &appsv1.DaemonSet{ObjectMeta: inTenant(deploy.NodeName)})
}

func (f *fixture) controllerArgs() []string {
	return f.deployment().Spec.Template.Spec.Containers[0].Args
}

func (f *fixture) policy() (config controller.Config, err error) {
	configMap := read(f, f.Management, &corev1.ConfigMap{ObjectMeta: f.Meta("c-berth-csi")})
	return config, json.Unmarshal([]byte(configMap.Data[deploy.ConfigKey]), &config)
}

// rollOut plays the workload controllers of both clusters.
func (f *fixture) rollOut() {
	f.rollOutController()
	f.rollOutNodePlugin()
}

func (f *fixture) rollOutController() {
	deployment := f.deployment()
	f.Edit(f.Management, deployment, func() {
		deployment.Status = appsv1.DeploymentStatus{ObservedGeneration: deployment.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1}
	})
}

func (f *fixture) rollOutNodePlugin() {
	daemonSet := f.daemonSet()
	daemonSet.Status = appsv1.DaemonSetStatus{ObservedGeneration: daemonSet.Generation, DesiredNumberScheduled: 2, UpdatedNumberScheduled: 2, NumberReady: 2}
	f.Expect(f.tenant.Client.Status().Update(f.T.Context(), daemonSet)).To(Succeed())
}

// createReady is create for a bridge with one class, up to where it is ready.
func (f *fixture) createReady() {
	f.infra.Create(f.T, class("ceph", remote))
	f.create()
	f.rollOut()
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
}

func TestReadyFollowsTheControllerAndTheNodePlugin(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("ceph", remote))
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonRollingOut, "Deployment")
	f.rollOut()
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)

	daemonSet := f.daemonSet()
	f.Edit(f.tenant, daemonSet, func() { daemonSet.Status.NumberReady = 1 })
	f.await(clusterv1.ReadyCondition, infrav1.ReasonRollingOut, "DaemonSet")

	deployment := f.deployment()
	f.Edit(f.Management, deployment, func() {
		deployment.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Message: "exceeded quota"}}
	})
	f.await(clusterv1.ReadyCondition, infrav1.ReasonRolloutFailed, "exceeded quota")
}

func TestImagesAndResourcesCanBeSet(t *testing.T) {
	f := setup(t)
	f.createReady()
	f.Expect(f.daemonSet().Spec.Template.Spec.Containers).To(ConsistOf(HaveField("Image", image)))

	limits := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
	f.edit(func(spec *infrav1.StorageBridgeSpec) {
		spec.Driver.Image = "example.com/berth:next"
		spec.Driver.Attacher = infrav1.Container{Image: "example.com/attacher", Resources: &corev1.ResourceRequirements{Limits: limits}}
	})
	f.await(controllerReady, infrav1.ReasonRollingOut)
	f.Expect(f.daemonSet().Spec.Template.Spec.Containers).To(ConsistOf(HaveField("Image", "example.com/berth:next")))
	f.Expect(f.deployment().Spec.Template.Spec.Containers).To(ContainElements(
		HaveField("Image", "example.com/berth:next"),
		And(HaveField("Image", "example.com/attacher"), HaveField("Resources", corev1.ResourceRequirements{Limits: limits})),
	))
}

func TestTheControllersPodPassesTheRestrictedStandard(t *testing.T) {
	f := setup(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}
	f.Edit(f.Management, namespace, func() { namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted" })
	f.create()
	pod := &corev1.Pod{ObjectMeta: f.Meta("controller"), Spec: f.deployment().Spec.Template.Spec}
	f.Expect(f.Management.Client.Create(t.Context(), pod.DeepCopy(), client.DryRunAll)).To(Succeed())
	pod.Spec.SecurityContext = nil
	f.Expect(f.Management.Client.Create(t.Context(), pod, client.DryRunAll)).To(MatchError(ContainSubstring("PodSecurity")))
}

func TestWhatIsDeletedOrChangedIsRepaired(t *testing.T) {
	f := setup(t)
	f.createReady()
	account := metav1.ObjectMeta{Namespace: f.Namespace, Name: f.infraAccount()}
	for server, objects := range map[*testenv.Server][]client.Object{
		f.Management: {
			f.deployment(), &corev1.ConfigMap{ObjectMeta: f.Meta("c-berth-csi")}, f.secret(deploy.Tenant),
			&rbacv1.RoleBinding{ObjectMeta: account}, &rbacv1.ClusterRole{ObjectMeta: account},
		},
		f.tenant: {
			f.daemonSet(), &storagev1.CSIDriver{ObjectMeta: inTenant(infrav1.CSIDriverName)}, &corev1.ServiceAccount{ObjectMeta: inTenant(deploy.NodeName)},
			&rbacv1.Role{ObjectMeta: inTenant(deploy.ControllerName)}, &rbacv1.ClusterRoleBinding{ObjectMeta: inTenant(deploy.NodeName)},
		},
	} {
		for _, obj := range objects {
			f.Delete(server, obj)
			read(f, server, obj)
		}
	}

	role := read(f, f.tenant, &rbacv1.ClusterRole{ObjectMeta: inTenant(deploy.ControllerName)})
	rules := role.DeepCopy().Rules
	role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}})
	f.Expect(f.tenant.Client.Update(t.Context(), role)).To(Succeed())
	f.Eventually(controllertest.Read(f.Fixture, f.tenant, role)).Should(HaveField("Rules", rules))

	deployment := f.deployment()
	f.Edit(f.Management, deployment, func() { deployment.Spec.Replicas = new(int32(0)) })
	f.Eventually(f.deployment).Should(HaveField("Spec.Replicas", HaveValue(BeEquivalentTo(2))))
}

func TestSomeoneElsesObjectOfTheControllersNameIsLeftAlone(t *testing.T) {
	f := setup(t)
	theirs := &corev1.ConfigMap{ObjectMeta: f.Meta("c-berth-csi")}
	f.Management.Create(t, theirs)
	f.create()
	f.await(controllerReady, infrav1.ReasonNameTaken, "ConfigMap")
	f.Expect(read(f, f.Management, theirs.DeepCopy())).To(HaveField("ResourceVersion", theirs.ResourceVersion))

	f.Delete(f.Management, theirs)
	f.await(controllerReady, infrav1.ReasonRollingOut)
}

func TestEnforcementReachesTheControllerWithoutARestart(t *testing.T) {
	f := setup(t)
	f.createReady()
	generation := f.deployment().Generation
	f.Expect(f.policy()).To(And(HaveField("PropagatedOnly", false), HaveField("DefaultClass", "ceph")))

	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Enforcement = infrav1.EnforcementPropagated })
	f.infra.Create(t, class("new", remote))
	enforced := And(HaveField("PropagatedOnly", true), HaveField("Classes", ContainElement(HaveField("InfraClass", "new"))))
	f.Eventually(f.policy).Should(enforced)
	f.Expect(f.deployment().Generation).To(Equal(generation))

	// A move during an outage must not lock the tenant out.
	f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: "gone"} })
	f.await(propagated, infrav1.ReasonLookupFailed)
	older := infrav1.StorageBridgeStatus{Classes: []infrav1.PropagatedClass{f.bridge.Status.Classes[0]}}
	for _, status := range []infrav1.StorageBridgeStatus{older, {}} {
		f.Edit(f.Management, f.bridge, func() { f.bridge.Status = status })
		f.await(propagated, infrav1.ReasonLookupFailed)
		f.Expect(f.policy()).To(enforced)
	}
}

func TestAPassThatFindsNothingToDoMakesNoRequest(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, snapshotClass("rbd", remote))
	f.createReady()
	pass := func() {
		passes := f.Metric("controller_runtime_reconcile_total", "storagebridge")
		before := f.infraCluster.DeepCopy()
		f.infraCluster.Labels = map[string]string{"touched": f.infraCluster.ResourceVersion}
		f.Expect(f.Management.Client.Patch(t.Context(), f.infraCluster, client.MergeFrom(before))).To(Succeed())
		f.Eventually(func() float64 { return f.Metric("controller_runtime_reconcile_total", "storagebridge") }).Should(BeNumerically(">", passes))
	}
	// Events and health probes may spoil an attempt, but a request in every pass would spoil them all.
	const passes = 5
	f.Eventually(func() float64 {
		requests := f.Metric("rest_client_requests_total")
		for range passes {
			pass()
		}
		return f.Metric("rest_client_requests_total") - requests
	}).Should(BeEquivalentTo(passes), "only the test's own patches")
}
