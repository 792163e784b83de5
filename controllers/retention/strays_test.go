package retention_test

import (
	"maps"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

func TestAVolumeThatTheTenantGotWhileItStayedProvisionalIsFinished(t *testing.T) {
	f := setup(t)
	provisional := func(dv *cdiv1.DataVolume) { record.Volume{Size: 1 << 30, Provisional: true}.Write(dv) }
	reach := func(dv *cdiv1.DataVolume, phase cdiv1.DataVolumePhase) {
		f.Edit(f.Infra, dv, func() { dv.Status.Phase = phase })
	}
	made := func(dv *cdiv1.DataVolume) (*record.Volume, error) {
		if _, err := controllertest.Read(f.Fixture, f.Infra, dv)(); err != nil {
			return nil, err
		}
		return record.ReadVolume(dv)
	}
	withoutPV := f.dataVolume("without-pv", provisional)
	unfilled, late, zonal := f.volume("unfilled", del, provisional), f.volume("late", del, provisional), f.volume("zonal", del, provisional)
	reach(withoutPV, cdiv1.Succeeded)
	reach(late.DataVolume, cdiv1.PendingPopulation)
	f.Edit(f.Tenant, zonal.pv, func() {
		zonal.pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}},
		}}}}
	})
	f.Eventually(f.tenancy(zonal.DataVolume)).Should(HaveField("Volume.NodeAffinity", Not(BeNil())))
	reach(zonal.DataVolume, cdiv1.Succeeded)

	f.Eventually(made).WithArguments(zonal.DataVolume).Should(Equal(&record.Volume{Version: 1, Size: 1 << 30, Zones: []string{"a"}}))
	f.Eventually(made).WithArguments(late.DataVolume).Should(Equal(&record.Volume{Version: 1, Size: 1 << 30, Open: true}))
	f.Expect(made(withoutPV)).To(HaveField("Provisional", true))
	f.Expect(made(unfilled.DataVolume)).To(HaveField("Provisional", true))
}

func TestAVolumeWhoseClaimWentWhileTheProvisionerWasDownIsNotLeaked(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	madeFor := func(claim types.UID, marks map[string]string) func(*cdiv1.DataVolume) {
		return func(dv *cdiv1.DataVolume) { dv.Name, dv.Annotations = "pvc-"+string(claim), maps.Clone(marks) }
	}
	unused := map[string]string{infrav1.UnusedAnnotation: "true"}
	seen := f.volume("seen", retain, madeFor(uuid.NewUUID(), unused))
	pending := &corev1.PersistentVolumeClaim{ObjectMeta: seen.claim.ObjectMeta, Spec: seen.claim.Spec}
	pending.Name, pending.ResourceVersion = "pending", ""
	f.Tenant.Create(t, pending)
	f.remove(f.Tenant, seen.claim)
	f.remove(f.Tenant, seen.pv)
	listed := f.dataVolume("", madeFor(uuid.NewUUID(), unused))
	f.vm("holder", "", volume{DataVolume: listed})
	kept := map[string]*cdiv1.DataVolume{
		"its claim still waits for it":         f.dataVolume("", madeFor(pending.UID, unused)),
		"it was attached while nobody watched": f.dataVolume("", madeFor(uuid.NewUUID(), nil)),
		"it is not named after a claim":        f.dataVolume("", madeFor("by-hand", unused)),
		"the tenant once had it":               seen.DataVolume,
		"a VM lists it":                        listed,
	}

	unfinished := f.dataVolume("", madeFor(uuid.NewUUID(), unused), func(dv *cdiv1.DataVolume) { record.Volume{Provisional: true}.Write(dv) })
	finished := f.dataVolume("", madeFor(uuid.NewUUID(), unused))
	f.Eventually(f.tenancy(finished)).Should(HaveField("Cluster.Name", "c"), "the provisioner has the first chance")
	f.Skip(time.Minute, f.bridge)
	f.AwaitGone(f.Infra, unfinished)
	f.AwaitGone(f.Infra, finished)
	for why, dv := range kept {
		f.Expect(f.Exists(f.Infra, dv)).To(BeTrue(), why)
	}
}
