package storagebridge_test

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
)

func TestABridgeWaitsForItsClusterAndThenBelongsToIt(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.bridge)
	f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForCluster)

	f.Management.Create(t, f.cluster)
	f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForTenant)
	f.Expect(f.bridge.OwnerReferences).To(ConsistOf(HaveField("UID", f.cluster.UID)))
	f.Expect(f.bridge.Labels).To(HaveKeyWithValue(clusterv1.ClusterNameLabel, "c"))

	patch := client.MergeFrom(f.bridge.DeepCopy())
	f.bridge.Spec.ClusterName = "other"
	f.Expect(f.Management.Client.Patch(t.Context(), f.bridge, patch)).To(MatchError(ContainSubstring("immutable")))
}

func TestASecondBridgeActsOnlyOnceTheFirstIsGone(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("a", remote), class("b", remote))
	f.create()
	f.await(propagated, infrav1.ReasonPropagated)

	second := &infrav1.StorageBridge{ObjectMeta: f.Meta("another"), Spec: infrav1.StorageBridgeSpec{ClusterName: "c", DefaultClass: "b"}}
	f.Management.Create(t, second)
	f.Await(second, clusterv1.ReadyCondition, infrav1.ReasonDuplicateBridge, "StorageBridge bridge")
	f.Expect(f.tenantClasses()).To(HaveKeyWithValue("a", "a*"))

	third := &infrav1.StorageBridge{ObjectMeta: f.Meta("third"), Spec: f.bridge.Spec}
	f.Management.Create(t, third)
	f.Await(third, clusterv1.ReadyCondition, infrav1.ReasonDuplicateBridge, "delete this one")
	token := f.secret(deploy.Infra)
	f.Delete(f.Management, third)
	f.AwaitGone(f.Management, third)
	f.Expect(f.secret(deploy.Infra).UID).To(Equal(token.UID), "the first keeps its account")

	f.Delete(f.Management, f.bridge)
	f.awaitClasses(mapping{"a": "a", "b": "b*", "kubevirt": "b"})
}

func TestAPausedClusterGetsNoClasses(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("a", remote))
	f.cluster.Spec.Paused = new(true)
	f.create()
	f.await(clusterv1.PausedCondition, clusterv1.PausedReason)
	f.Expect(f.tenantClasses()).To(BeEmpty())

	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(false) })
	f.awaitClasses(mapping{"a": "a*", "kubevirt": "a"})
}
