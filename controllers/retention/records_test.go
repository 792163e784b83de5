package retention_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

func TestARecordFollowsTheTenantAndOutlivesItsObjects(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.Expect(f.tenancy(v.DataVolume)()).To(And(
		HaveField("Cluster", record.Cluster{Namespace: f.Namespace, Name: "c", ID: f.home}), HaveField("Policy", del), HaveField("Volume.Class", "fast")))

	f.setPolicy(v, retain)
	f.Edit(f.Tenant, v.claim, func() { v.claim.Labels = map[string]string{"app.kubernetes.io/instance": "shop"} })
	whole := And(HaveField("Policy", retain), HaveField("Volume.Name", v.pv.Name), HaveField("Claim.Metadata.Labels", v.claim.Labels))
	f.Eventually(f.tenancy(v.DataVolume)).Should(whole)
	f.Expect(v.Labels).To(Equal(f.ours("").Labels), "the infra cluster's tools could act on a live label")

	f.remove(f.Tenant, v.claim)
	f.Eventually(f.tenancy(v.DataVolume)).Should(And(whole, HaveField("Use", record.UseReleased)))
	f.remove(f.Tenant, v.pv)
	f.Eventually(f.tenancy(v.DataVolume)).Should(And(whole, HaveField("Use", record.UseNone)))
	f.Expect(f.toTenant.writes()).To(BeEmpty())
}

func TestAPassWritesOnlyWhatChanged(t *testing.T) {
	f := setup(t)
	quiet, busy := f.volume("quiet", del), f.volume("busy", del)
	version := quiet.ResourceVersion
	f.Await(f.bridge, infrav1.VolumesRecordedCondition, infrav1.ReasonRecorded)
	before := len(f.toInfra.writes())
	f.setPolicy(busy, retain)
	f.Eventually(f.tenancy(busy.DataVolume)).Should(HaveField("Policy", retain))

	f.Expect(f.tenancy(quiet.DataVolume)()).To(HaveField("Policy", del))
	f.Expect(quiet.ResourceVersion).To(Equal(version))
	f.Consistently(func() []string { return f.toInfra.writes()[before:] }).Should(HaveEach(busy.Name))
}

func TestOfTwoPersistentVolumesForOneVolumeRetainCounts(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	twin := v.pv.DeepCopy()
	twin.ObjectMeta, twin.Spec.ClaimRef, twin.Spec.PersistentVolumeReclaimPolicy = metav1.ObjectMeta{Name: "a-" + v.Name}, nil, retain
	f.Tenant.Create(t, twin)
	f.Eventually(f.tenancy(v.DataVolume)).Should(And(HaveField("Policy", retain), HaveField("Volume.Name", v.pv.Name), HaveField("Use", record.UseBound)))
}

func TestARecordOfALaterFormatIsReportedAndNeverTouched(t *testing.T) {
	f := setup(t)
	const later = `{"version":2,"policy":"Delete"}`
	dv := f.dataVolume("later", func(dv *cdiv1.DataVolume) { dv.Annotations = map[string]string{infrav1.TenancyAnnotation: later} })
	f.Await(f.bridge, infrav1.VolumesRecordedCondition, infrav1.ReasonInvalidRecord, dv.Name, "version 2")
	other := f.volume("other", del)

	f.deleteCluster()
	f.expectDeleted(other.DataVolume)
	f.Expect(f.tenancy(dv)()).Error().To(HaveOccurred())
	f.Expect(dv.Annotations).To(HaveKeyWithValue(infrav1.TenancyAnnotation, later))
}

func TestTheRecordOfABoundClaimFollowsEveryEditAndIsRepaired(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.Edit(f.Tenant, v.claim, func() { v.claim.Spec.VolumeName = v.pv.Name })
	// Each second edit goes back, perhaps before the watch has shown the record of the first.
	for _, value := range []string{"a", "b", "a", "b", "a", "last"} {
		f.Edit(f.Tenant, v.claim, func() { v.claim.Labels = map[string]string{"edit": value} })
	}
	current := And(HaveField("Claim.Metadata.Labels", v.claim.Labels), HaveField("Policy", del), HaveField("Use", record.UseBound))
	f.Eventually(f.tenancy(v.DataVolume)).Should(current)

	f.Edit(f.Infra, v.DataVolume, func() {
		tenancy, _ := record.ReadTenancy(v.DataVolume)
		tenancy.Claim = nil
		tenancy.Write(v.DataVolume)
	})
	f.Eventually(f.tenancy(v.DataVolume)).Should(current)

	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(true) })
	f.Edit(f.Tenant, v.claim, func() { v.claim.Labels = map[string]string{"edit": "paused"} })
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(false) })
	f.Eventually(f.tenancy(v.DataVolume)).Should(HaveField("Claim.Metadata.Labels", v.claim.Labels))
}
