package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestDeletionWaitsForTheVMAndTheVMIAfterEveryOwnerHasGone(t *testing.T) {
	f := setup(t)
	f.useExternalInfra(f.Infra.Kubeconfig)
	f.create()
	f.boot()
	hold := []string{"example.com/hold"}
	f.Edit(f.infra, f.vm, func() { f.vm.Finalizers = hold })
	f.Edit(f.infra, f.vmi, func() { f.vmi.Finalizers = hold })

	f.Delete(f.Management, f.cluster, f.infraCluster, f.owner, f.bootstrap, f.machine)
	f.await(clusterv1.ReadyCondition, clusterv1.DeletingReason, "VirtualMachine ")
	f.Edit(f.infra, f.vm, func() { f.vm.Finalizers = nil })
	f.await(clusterv1.ReadyCondition, clusterv1.DeletingReason, "VirtualMachineInstance ")
	f.Expect(f.Exists(f.infra, f.secret)).To(BeTrue())
	f.Edit(f.infra, f.vmi, func() { f.vmi.Finalizers = nil })

	f.AwaitGone(f.Management, f.machine)
	f.Expect(f.Exists(f.infra, f.vm) || f.Exists(f.infra, f.vmi) || f.Exists(f.infra, f.secret)).To(BeFalse())
}

func TestALostCredentialNeitherFailsNorReleasesAMachine(t *testing.T) {
	f := setup(t)
	f.useExternalInfra(f.Infra.Kubeconfig)
	f.create()
	f.boot()
	f.Delete(f.Management, &corev1.Secret{ObjectMeta: f.Meta("infra")})
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonCredentialMissing, "infra")
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)

	f.Delete(f.Management, f.machine)
	f.await(clusterv1.ReadyCondition, infrav1.ReasonCredentialMissing)
	// The namespace is the recorded one, whatever the new Secret says.
	f.Credential("infra", f.Infra.Kubeconfig, "default")
	f.AwaitGone(f.Management, f.machine)
	f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())
}

func TestAMachineThatNeverReachedItsInfraClusterCanBeDeleted(t *testing.T) {
	f := setup(t)
	f.infraCluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: "misspelt"}
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonCredentialMissing, "misspelt")
	f.Delete(f.Management, f.machine)
	f.AwaitGone(f.Management, f.machine)
}

func TestAPausedMachineIsNeitherMadeNorDeleted(t *testing.T) {
	f := setup(t)
	pause := func(paused bool) { f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = &paused }) }
	f.cluster.Spec.Paused = new(true)
	f.create()
	f.await(clusterv1.PausedCondition, clusterv1.PausedReason)
	f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())
	pause(false)
	f.awaitVM()

	pause(true)
	f.await(clusterv1.PausedCondition, clusterv1.PausedReason)
	f.Delete(f.Management, f.machine)
	f.settle()
	f.Expect(f.Exists(f.infra, f.vm)).To(BeTrue())
	pause(false)
	f.AwaitGone(f.Management, f.machine)
	f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())
}

func TestAMovedMachineLeavesItsVMToItsCopy(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	uid, moved := f.vm.UID, f.machine.DeepCopy()
	f.Edit(f.Management, f.machine, func() { f.machine.Annotations = map[string]string{clusterctlv1.DeleteForMoveAnnotation: ""} })
	f.Delete(f.Management, f.machine)
	f.Consistently(func() bool { return f.Exists(f.infra, f.vm) }).Should(BeTrue())
	f.Edit(f.Management, f.machine, func() { f.machine.Finalizers = nil })

	moved.UID, moved.ResourceVersion = "", ""
	f.Management.Create(t, moved)
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
	f.Expect(controllertest.Read(f.Fixture, f.infra, f.vm)()).To(HaveField("UID", uid))
}

func TestAClusterThatLosesItsIDGetsTheSameOneBack(t *testing.T) {
	f := setup(t)
	f.create()
	f.awaitVM()
	f.Edit(f.Management, f.cluster, func() { f.cluster.Annotations = nil })
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.cluster)).Should(
		HaveField("Annotations", HaveKeyWithValue(infrav1.ClusterID, f.vm.Labels[infrav1.ClusterID])))
}

func TestANodeThatClusterAPINeverLearntOfGoesWithItsMachine(t *testing.T) {
	for name, test := range map[string]struct {
		providerID, nodeRef string
		stays               bool
	}{
		"unclaimed":                      {},
		"left for Cluster API to delete": {nodeRef: "known", stays: true},
		"another provider's":             {providerID: "other://x", stays: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.create()
			f.awaitVM()
			f.Edit(f.Management, f.cluster, func() { f.cluster.Status.Initialization.ControlPlaneInitialized = new(true) })
			if test.nodeRef != "" {
				f.Edit(f.Management, f.owner, func() { f.owner.Status.NodeRef.Name = test.nodeRef })
			}
			f.Edit(f.infra, f.vm, func() { f.vm.Finalizers = []string{"example.com/stopping"} })
			f.Delete(f.Management, f.machine)
			f.await(clusterv1.ReadyCondition, clusterv1.DeletingReason)

			f.node.Spec.ProviderID = test.providerID
			f.Tenant.Create(t, f.node)
			f.Edit(f.infra, f.vm, func() { f.vm.Finalizers = nil })
			f.AwaitGone(f.Management, f.machine)
			f.Expect(f.Exists(f.Tenant, f.node)).To(Equal(test.stays))
		})
	}
}
