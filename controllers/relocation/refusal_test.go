package relocation_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

func TestTheAPIServerRefusesARequestThatMakesNoSense(t *testing.T) {
	f := newFixture(t)
	claims := []infrav1.ClaimReference{{Namespace: "app", Name: "data"}}
	for words, spec := range map[string]infrav1.VolumeRelocationSpec{
		"name what is to move": {SourceCluster: "a", TargetCluster: "b"},
		"need a sourceCluster": {TargetCluster: "b", Claims: claims},
		"must differ":          {SourceCluster: "a", TargetCluster: "a", Claims: claims},
	} {
		f.Expect(f.Management.Client.Create(t.Context(), &infrav1.VolumeRelocation{ObjectMeta: f.Meta("r"), Spec: spec})).To(MatchError(ContainSubstring(words)))
	}
	r := f.request("move", f.blue, f.green, f.selector)
	for _, change := range []func(*infrav1.VolumeRelocationSpec){
		func(spec *infrav1.VolumeRelocationSpec) { spec.TargetCluster = "other" },
		func(spec *infrav1.VolumeRelocationSpec) { spec.Selector.MatchLabels = nil },
		f.claims("more"),
	} {
		changed := r.DeepCopy()
		change(&changed.Spec)
		f.Expect(f.Management.Client.Update(t.Context(), changed)).To(MatchError(ContainSubstring("immutable")))
	}
}

func TestClustersThatShareNoInfraNamespaceAreRefused(t *testing.T) {
	f := setup(t)
	data, bridge := f.provision("data"), f.blue.bridge
	f.Edit(f.Management, bridge, func() { bridge.Annotations[infrav1.InfraNamespaceAnnotation] = "elsewhere" })
	r := f.request("move", f.blue, f.green)
	f.Await(r, ready, infrav1.ReasonDifferentInfra, "infra namespace elsewhere")

	f.Edit(f.Management, bridge, func() { record.Infra{UID: "other", Server: "https://other.example"}.Write(bridge) })
	f.Await(r, ready, infrav1.ReasonDifferentInfra, "https://other.example")
	f.Expect(f.tenancy(data)).To(And(belongTo(f.blue), Not(beHeld())))
}

func TestAWrongSelectionIsRefusedWithItsReasonAndMovesNothing(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	f.provision("nfs", func(v *volume) { v.pv.Spec.CSI.Driver = "nfs.csi.k8s.io" })
	f.blue.Create(t, f.newClaim("unbound"))
	neighbours := f.provision("neighbours")
	f.Edit(f.Management, neighbours.dv, func() {
		neighbours.dv.Labels[infrav1.ClusterID] = "gone"
		record.Tenancy{Cluster: record.Cluster{Namespace: "other", Name: "blue", ID: "gone"}}.Write(neighbours.dv)
	})

	for words, r := range map[string]*infrav1.VolumeRelocation{
		"has the claim " + f.app + "/typo":    f.request("typo", f.blue, f.green, f.claims("data", "typo")),
		"is not bound":                        f.request("unbound", f.blue, f.green, f.claims("unbound")),
		"is not served by csi.kubevirt.io":    f.request("nfs", f.blue, f.green, f.selector),
		"must be named as sourceCluster":      f.request("unnamed", nil, f.green, data.byName),
		"has no volume " + neighbours.dv.Name: f.request("neighbours", nil, f.green, neighbours.byName),
		"has a PersistentVolume for volume":   f.request("in-place", nil, f.blue, data.byName),
		"matches the selector":                f.request("empty", f.green, f.blue, f.selector),
	} {
		f.Await(r, ready, infrav1.ReasonInvalidSelection, words)
	}
	f.Await(f.request("key", f.blue, f.green, func(spec *infrav1.VolumeRelocationSpec) { spec.ClaimMetadata.Keep = []string{"a b"} }),
		ready, infrav1.ReasonInvalidKey, `"a b"`)
	f.Expect(f.tenancy(data)).To(And(belongTo(f.blue), Not(beHeld())))
}

func TestARequestThatFoundNothingDoesNotStrikeLater(t *testing.T) {
	f := setup(t)
	early := f.request("early", f.blue, f.green, failover)
	f.Await(early, ready, infrav1.ReasonInvalidSelection)
	data := f.provision("data")
	f.Edit(f.Management, early, func() { early.Status = infrav1.VolumeRelocationStatus{} })
	f.Await(early, ready, infrav1.ReasonInvalidSelection)
	f.Expect(f.tenancy(data)).To(belongTo(f.blue))
}

func TestASelectorPassesOverWhatAnEarlierMoveLeftBehind(t *testing.T) {
	f := setup(t)
	f.provision("data")
	f.move("first", f.blue, f.green, f.selector)
	f.provision("logs")
	f.Expect(f.move("second", f.blue, f.green, f.selector).Status.Claims).To(ConsistOf(HaveField("Name", "logs")))
	f.Await(f.request("again", f.blue, f.green), ready, infrav1.ReasonInvalidSelection, "now belongs to Cluster "+f.Namespace+"/green")
}

func TestTheVolumeStaysUntilTheTargetHasAClassAndAZoneAndAdmitsTheClaim(t *testing.T) {
	f := setup(t)
	zone := f.Unique("zone")
	data := f.provision("data", func(v *volume) {
		v.pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
		}}}}
	})
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: f.app, Name: "small"}}
	f.green.Create(t, f.appNamespace(), quota)
	f.Edit(f.green.Server, quota, func() {
		quota.Status.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: size("1Mi")[corev1.ResourceStorage]}
		quota.Status.Used = corev1.ResourceList{corev1.ResourceRequestsStorage: size("0")[corev1.ResourceStorage]}
	})
	f.Delete(f.green.Server, f.tenantClass(f.class))

	r := f.request("move", f.blue, f.green, failover)
	f.Await(r, ready, infrav1.ReasonNoMatchingClass, f.class)
	f.green.Create(t, f.tenantClass(f.Unique("renamed")))
	f.Await(r, ready, infrav1.ReasonOutOfReach, zone)
	f.Hosts(f.green.Server, zone)
	f.Await(r, ready, infrav1.ReasonRejected, "exceeded quota")
	f.Expect(f.tenancy(data)).To(belongTo(f.blue))
	f.Delete(f.green.Server, quota)

	f.Await(r, ready, infrav1.ReasonMoved)
	f.Expect(f.claimIn(f.green, "data")()).To(HaveField("Spec.StorageClassName", HaveValue(Equal(f.Unique("renamed")))))
	f.Expect(f.pvIn(f.green, data)()).To(HaveField("Spec.NodeAffinity", data.pv.Spec.NodeAffinity))
}

func TestATargetClaimIsUsedOnlyIfItIsUnboundAndFits(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	own := f.newClaim("data")
	own.Spec.VolumeName = "elsewhere"
	f.green.Create(t, f.appNamespace(), own)
	r := f.request("move", f.blue, f.green)
	f.Await(r, ready, infrav1.ReasonTargetConflict, "bound to PersistentVolume elsewhere")
	f.Expect(f.claimIn(f.green, "data")()).To(HaveField("Labels", BeEmpty()))

	// The pause keeps the request from seeing the name free.
	replace := func(change func(*corev1.PersistentVolumeClaim)) {
		f.Edit(f.Management, r, func() { r.Annotations["cluster.x-k8s.io/paused"] = "" })
		f.Await(r, "Paused", "Paused")
		f.Delete(f.green.Server, own)
		f.AwaitGone(f.green.Server, own)
		own = f.newClaim("data")
		change(own)
		f.green.Create(t, own)
		f.Edit(f.Management, r, func() { delete(r.Annotations, "cluster.x-k8s.io/paused") })
	}
	replace(func(c *corev1.PersistentVolumeClaim) { c.Spec.Resources.Requests = size("5Gi") })
	f.Await(r, ready, infrav1.ReasonTargetConflict, "5Gi")
	replace(func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) })
	f.Await(r, ready, infrav1.ReasonTargetConflict, "volume mode")
	replace(func(c *corev1.PersistentVolumeClaim) { c.Spec.AccessModes[0] = corev1.ReadWriteMany })
	f.Await(r, ready, infrav1.ReasonTargetConflict, "access mode")
	f.Expect(f.tenancy(data)).To(belongTo(f.blue))

	replace(func(c *corev1.PersistentVolumeClaim) { c.Labels = map[string]string{"app": "its-own"} })
	f.Await(r, ready, infrav1.ReasonMoved)
	f.Expect(f.claimIn(f.green, "data")()).To(And(beBoundTo(data), HaveField("UID", own.UID), HaveField("Labels", own.Labels)))
}
