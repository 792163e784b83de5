package e2e_test

import (
	"context"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
)

// move runs clusterctl move from the lab's management cluster.
func move(ctx context.Context, cluster *lab.Cluster, to *lab.ManagementCluster) {
	GinkgoHelper()
	must(release().Clusterctl(ctx, theLab.Management.APIServer, nil, "move", "--namespace="+cluster.Namespace, "--to-kubeconfig="+to.Kubeconfig))
	Expect(lookUp(management, &clusterv1.Cluster{ObjectMeta: named(cluster.Namespace, cluster.Name)})(ctx)).To(beNotFound())
}

// statuses returns the status of each of Berth's objects in a namespace, without the times that a move changes.
func statuses(ctx context.Context, c client.Reader, namespace string) map[string]any {
	GinkgoHelper()
	plain := func(conditions *[]metav1.Condition) {
		for i, condition := range *conditions {
			(*conditions)[i] = metav1.Condition{Type: condition.Type, Status: condition.Status, Reason: condition.Reason}
		}
		slices.SortFunc(*conditions, func(a, b metav1.Condition) int { return strings.Compare(a.Type, b.Type) })
	}
	found := map[string]any{}
	for _, obj := range listIn[infrav1.KubevirtClusterList](ctx, c, namespace).Items {
		plain(&obj.Status.Conditions)
		found["cluster/"+obj.Name] = obj.Status
	}
	for _, obj := range listIn[infrav1.KubevirtMachineList](ctx, c, namespace).Items {
		plain(&obj.Status.Conditions)
		found["machine/"+obj.Name] = obj.Status
	}
	for _, obj := range listIn[infrav1.KubevirtMachineTemplateList](ctx, c, namespace).Items {
		plain(&obj.Status.Conditions)
		found["template/"+obj.Name] = obj.Status
	}
	for _, obj := range listIn[infrav1.StorageBridgeList](ctx, c, namespace).Items {
		// These follow the driver's pod, which the second management cluster has no Node to run, and the manager's version.
		obj.Status.Conditions, obj.Status.Driver = nil, infrav1.DriverStatus{}
		found["bridge/"+obj.Name] = obj.Status
	}
	return found
}

// instances identifies each running VM. A restart gives it a new UID, and a change of its disks a new generation.
func instances(ctx context.Context, cluster *lab.Cluster) map[types.UID]int64 {
	GinkgoHelper()
	found := map[types.UID]int64{}
	for _, vm := range listIn[kubevirtv1.VirtualMachineList](ctx, cluster.Infra.Client, cluster.InfraNamespace).Items {
		Expect(vm.DeletionTimestamp).To(BeNil())
		vmi := must(reread(cluster.Infra.Client, &kubevirtv1.VirtualMachineInstance{ObjectMeta: named(vm.Namespace, vm.Name)})(ctx))
		Expect(vmi.Status.Phase).To(Equal(kubevirtv1.Running))
		found[vmi.UID] = vm.Generation
	}
	Expect(found).To(HaveLen(2))
	return found
}

func expectSeamlessMove(ctx context.Context, cluster *lab.Cluster, second *lab.ManagementCluster) {
	GinkgoHelper()
	deployments := func(c client.Reader) func() []appsv1.Deployment {
		return func() []appsv1.Deployment { return listIn[appsv1.DeploymentList](ctx, c, cluster.Namespace).Items }
	}
	Expect(cluster.AwaitDriver(ctx)).To(Succeed())
	user, worker := storageUserOf(ctx, cluster), must(cluster.AwaitMachines(ctx, 1, lab.InDeployment(cluster.Name+"-md-0")))[0].Name
	kept := must(cluster.AddVolume(ctx, "kept", "", worker)).DataVolume.Name
	driver := deployments(management)()[0].Spec.Template.Spec
	expectModestPod(driver, nil)
	running, status := instances(ctx, cluster), statuses(ctx, management, cluster.Namespace)

	move(ctx, cluster, second)

	Eventually(ctx, statuses).WithArguments(second.Client, cluster.Namespace).Should(BeComparableTo(status))
	Eventually(ctx, reread(second.Client, &clusterv1.Cluster{ObjectMeta: named(cluster.Namespace, cluster.Name)})).Should(beAvailable())
	Eventually(ctx, deployments(second.Client)).Should(ConsistOf(HaveField("Spec.Template.Spec.Containers", driver.Containers)))
	Eventually(ctx, deployments(management)).Should(BeEmpty())
	Expect(instances(ctx, cluster)).To(Equal(running))
	Expect(user.hotplugged(worker)(ctx)).To(ConsistOf(kept))

	By("serving volumes from the second management cluster")
	pod := must(second.RunDriver(ctx, deployments(second.Client)()[0]))
	defer pod.Stop()
	user.add(ctx, lab.Claim("new", ""), lab.Pod("new", worker))
	Eventually(ctx, user.hotplugged(worker)).Should(And(HaveLen(2), ContainElement(kept)))
	user.remove(ctx, lab.Pod("kept", ""))
	Eventually(ctx, user.hotplugged(worker)).Should(HaveExactElements(Not(Equal(kept))))
}

func expectLocalMoveIsCaught(ctx context.Context, cluster *lab.Cluster, second *lab.ManagementCluster) {
	GinkgoHelper()
	running := instances(ctx, cluster)
	service := reread(management, &corev1.Service{ObjectMeta: named(cluster.Namespace, cluster.Name+"-lb")})
	Expect(service(ctx)).To(HaveField("OwnerReferences", BeEmpty()))
	for _, m := range must(cluster.Machines(ctx, nil)) {
		Expect(m.VM.OwnerReferences).To(BeEmpty())
	}
	machines := func() (all []*infrav1.KubevirtMachine) {
		for _, machine := range listIn[infrav1.KubevirtMachineList](ctx, second.Client, cluster.Namespace).Items {
			all = append(all, &machine)
		}
		return all
	}

	move(ctx, cluster, second)

	Eventually(ctx, machines).Should(And(HaveLen(2),
		HaveEach(haveCondition(infrav1.InfraReachableCondition, metav1.ConditionFalse, infrav1.ReasonInfraChanged, "infraClusterSecretRef"))))

	// A credential that every namespace may use, which therefore must never be marked to move.
	credential := lab.Credential{Infra: theLab.Management, Namespace: cluster.Namespace, Secret: client.ObjectKey{Namespace: "capk-system", Name: "former-home"}}
	Expect(theLab.IssueCredential(ctx, credential, "manager")).To(Succeed())
	shared := &corev1.Secret{ObjectMeta: named(credential.Secret.Namespace, credential.Secret.Name)}
	shared.Data, shared.Annotations = must(reread(management, shared)(ctx)).Data, map[string]string{infrav1.SharedWithAnnotation: "*"}
	Expect(second.Client.Create(ctx, &corev1.Namespace{ObjectMeta: named("", shared.Namespace)})).To(Succeed())
	Expect(second.Client.Create(ctx, shared)).To(Succeed())
	edit(ctx, second.Client, &infrav1.KubevirtCluster{ObjectMeta: named(cluster.Namespace, cluster.Name)}, func(c *infrav1.KubevirtCluster) {
		c.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Namespace: shared.Namespace, Name: shared.Name}
	})

	Eventually(ctx, machines).Should(HaveEach(HaveField("Status.Ready", true)))
	Expect(instances(ctx, cluster)).To(Equal(running))
	Expect(reread(second.Client, shared)(ctx)).To(HaveField("Labels", Not(HaveKey(clusterctlv1.ClusterctlMoveLabel))))
}
