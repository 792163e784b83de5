package storagebridge_test

import (
	"regexp"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/storagebridge"
	"github.com/capi-berth/berth/csi-bridge/deploy"
)

const (
	upToDate       = infrav1.DriverUpToDateCondition
	rolloutTimeout = time.Hour
)

// fleet is two ready bridges, each with a tenant of its own. The manager runs by way of the first.
type fleet struct{ a, b *fixture }

func setupFleet(t *testing.T) fleet {
	a := (&fixture{Fixture: env.SerialFixture(t), infra: env.Management, tenant: env.Tenant}).withCluster()
	b := (&fixture{Fixture: env.SerialFixture(t), infra: env.Management, tenant: env.SecondTenant}).withCluster()
	t.Cleanup(a.clear)
	t.Cleanup(b.clear)
	a.createReady()
	b.create()
	b.rollOut()
	b.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
	return fleet{a, b}
}

// next returns an image that no other test rolls out.
func (f fleet) next(tag string) string { return "example.com/berth:" + f.a.Unique(tag) }

func (f fleet) run(image string, concurrency int) {
	f.a.Restart((&storagebridge.Options{Image: image, RolloutConcurrency: concurrency, RolloutTimeout: rolloutTimeout}).Setup)
}

// begin has a take the only turn, and b wait for it.
func (f fleet) begin(image string) {
	f.a.T.Helper()
	f.b.pause(true)
	f.run(image, 1)
	f.a.await(upToDate, infrav1.ReasonRollingOut, "Deployment")
	f.a.awaitController(image)
	f.b.await(upToDate, infrav1.ReasonPostponed, "pause")
	f.b.pause(false)
	f.b.await(upToDate, infrav1.ReasonWaitingForTurn, "--csi-rollout-concurrency is 1")
}

func (f *fixture) pause(paused bool) {
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = &paused })
}

// images returns those of the controller and the node plugin.
func (f *fixture) images() []string {
	return []string{deploy.ControllerImage(f.deployment()), f.daemonSet().Spec.Template.Spec.Containers[0].Image}
}

func (f *fixture) awaitImages(controller, nodePlugin string) {
	f.T.Helper()
	f.Eventually(f.images).Should(HaveExactElements(controller, nodePlugin))
}

func (f *fixture) awaitController(image string) {
	f.T.Helper()
	f.Eventually(f.images).Should(HaveExactElements(image, Not(BeEmpty())))
}

// followRemedy runs the kubectl command in the message of DriverUpToDate.
func (f *fixture) followRemedy() {
	message := meta.FindStatusCondition(f.bridge.Status.Conditions, upToDate).Message
	words := regexp.MustCompile(`kubectl -n (\S+) annotate --overwrite storagebridge (\S+) (\S+)=(\S+)$`).FindStringSubmatch(message)
	f.Expect(words).NotTo(BeEmpty(), message)
	named := &infrav1.StorageBridge{ObjectMeta: metav1.ObjectMeta{Namespace: words[1], Name: words[2]}}
	f.Edit(f.Management, named, func() { named.Annotations[words[3]] = words[4] })
}

func TestBridgesTakeANewDriverInTurnAndWorkWhileTheyWait(t *testing.T) {
	f := setupFleet(t)
	a, b, next := f.a, f.b, f.next("next")
	f.begin(next)

	token := b.token(deploy.Tenant)
	b.Delete(b.Management, b.secret(deploy.Tenant))
	b.Eventually(func() string { return b.token(deploy.Tenant) }).ShouldNot(Equal(token))
	b.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Enforcement = infrav1.EnforcementPropagated })
	b.Eventually(b.policy).Should(HaveField("PropagatedOnly", true))

	f.run(next, 1)
	b.infra.Create(t, class("new", remote))
	for _, bridge := range []*fixture{a, b} {
		bridge.Eventually(bridge.status).Should(HaveField("Classes", ContainElement(HaveField("InfraClass", "new"))))
	}
	b.await(upToDate, infrav1.ReasonWaitingForTurn)
	b.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
	a.Expect(a.images()).To(HaveExactElements(next, image), "the node plugin waits for the controller")

	a.rollOutController()
	a.awaitImages(next, next)
	a.await(upToDate, infrav1.ReasonRollingOut, "DaemonSet")
	b.Expect(b.images()).To(HaveEach(image))
	b.Expect(b.status()).To(HaveField("Driver.Image", image))

	a.rollOutNodePlugin()
	a.await(upToDate, infrav1.ReasonUpToDate)
	a.Expect(a.status()).To(HaveField("Driver.Image", next))
	b.awaitImages(next, image)
}

func TestAFailedControllerStopsTheRolloutButNotItsRollback(t *testing.T) {
	f := setupFleet(t)
	a, b, bad := f.a, f.b, f.next("bad")
	f.begin(bad)
	deployment := a.deployment()
	a.Edit(a.Management, deployment, func() {
		deployment.Status.ObservedGeneration = deployment.Generation
		deployment.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse, Message: "timed out"}}
	})
	a.await(upToDate, infrav1.ReasonRolloutFailed, "Deployment")
	b.await(upToDate, infrav1.ReasonRolloutStopped, client.ObjectKeyFromObject(a.bridge).String())

	// There is room for b now, and a does not even act.
	a.pause(true)
	f.run(bad, 2)
	b.infra.Create(t, class("new", remote))
	b.Eventually(b.status).Should(HaveField("Classes", ContainElement(HaveField("InfraClass", "new"))))
	b.await(upToDate, infrav1.ReasonRolloutStopped)
	a.await(upToDate, infrav1.ReasonRolloutFailed, "end the pause")
	a.Expect(a.images()).To(HaveExactElements(bad, image))
	b.Expect(b.images()).To(HaveEach(image))

	a.pause(false)
	fixed := f.next("fixed")
	f.run(fixed, 1)
	a.awaitImages(fixed, fixed)
	b.awaitController(fixed) // Although a has not recovered.
	b.await(upToDate, infrav1.ReasonRollingOut)

	f.run(image, 0)
	b.awaitImages(image, image)
	b.await(upToDate, infrav1.ReasonUpToDate)
}

func TestATenantThatKeepsItsNodePluginFromRunningHoldsUpOthersOnlyUntilItIsExcused(t *testing.T) {
	f := setupFleet(t)
	a, b, next := f.a, f.b, f.next("next")
	f.begin(next)
	a.rollOutController()
	a.await(upToDate, infrav1.ReasonRollingOut, "DaemonSet")
	a.Skip(rolloutTimeout, a.bridge)
	a.await(upToDate, infrav1.ReasonRolloutFailed, "DaemonSet")
	b.await(upToDate, infrav1.ReasonRolloutStopped)

	b.followRemedy()
	b.awaitController(next)
	a.await(upToDate, infrav1.ReasonUpToDate)
	a.Expect(a.status()).To(HaveField("Driver.Turn", BeNil()), "so that taking the annotation off stops nobody")
}

func TestABridgeThatIsDownOrWasBrokenHoldsUpNoOther(t *testing.T) {
	f := setupFleet(t)
	a, b, next := f.a, f.b, f.next("next")
	a.Delete(a.Management, &corev1.Secret{ObjectMeta: a.Meta("c-kubeconfig")})
	deployment, daemonSet := b.deployment(), b.daemonSet()
	b.Edit(b.Management, deployment, func() { deployment.Status.AvailableReplicas = 0 })
	b.Edit(b.tenant, daemonSet, func() { daemonSet.Status.NumberReady = 1 })

	f.run(next, 1)
	a.await(upToDate, infrav1.ReasonPostponed)
	b.awaitImages(next, next)
	b.await(upToDate, infrav1.ReasonUpToDate)
	a.Expect(a.images()).To(HaveEach(image))

	// A tenant without Nodes has nothing to wait for but Kubernetes' word that it has seen the DaemonSet.
	b.rollOutController()
	withoutNodes := func() {
		b.Edit(b.tenant, daemonSet, func() { daemonSet.Status = appsv1.DaemonSetStatus{ObservedGeneration: daemonSet.Generation} })
	}
	withoutNodes()
	last := f.next("last")
	f.run(last, 1)
	b.awaitImages(last, next)
	b.rollOutController()
	b.awaitImages(last, last)
	withoutNodes()
	b.await(upToDate, infrav1.ReasonUpToDate)
}

func TestAnEditARepairAndANewBridgeWaitForNoTurn(t *testing.T) {
	f := setupFleet(t)
	a, b := f.a, f.b
	for tag, act := range map[string]func(){
		"edit":       func() { a.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Driver.Replicas = new(int32(3)) }) },
		"deployment": func() { a.Delete(a.Management, a.deployment()) },
		"daemonset":  func() { a.Delete(a.tenant, a.daemonSet()) },
		"remedy":     a.followRemedy,
		"new": func() {
			a.Delete(a.Management, a.bridge)
			a.AwaitGone(a.Management, a.bridge)
			a.Delete(a.Management, a.deployment(), a.secret(deploy.Tenant)) // No garbage collector runs here.
			a.bridge = &infrav1.StorageBridge{ObjectMeta: a.Meta("bridge"), Spec: infrav1.StorageBridgeSpec{ClusterName: "c"}}
			a.Management.Create(t, a.bridge)
		},
	} {
		next := f.next(tag)
		f.run(next, 0)
		a.await(upToDate, infrav1.ReasonWaitingForTurn, deploy.Revision(next, deploy.Sidecars{}))
		act()
		a.Eventually(a.images).Should(HaveEach(next), tag)
		a.await(upToDate, infrav1.ReasonUpToDate)
	}
	b.Expect(b.images()).To(HaveEach(image))
}
