package retention_test

import (
	"maps"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

func TestAVolumeWhoseClaimWentWhileTheProvisionerWasDownIsNotLeaked(t *testing.T) {
	f := setup(t)
	madeFor := func(claim types.UID, marks map[string]string) func(*cdiv1.DataVolume) {
		return func(dv *cdiv1.DataVolume) { dv.Name, dv.Annotations = "pvc-"+string(claim), maps.Clone(marks) }
	}
	unused := map[string]string{infrav1.UnusedAnnotation: "true"}
	seen := f.volume("seen", retain, madeFor(uuid.NewUUID(), unused))
	pending := &corev1.PersistentVolumeClaim{ObjectMeta: seen.claim.ObjectMeta, Spec: seen.claim.Spec}
	pending.Name, pending.ResourceVersion = "pending", ""
	f.remote.Create(t, pending)
	f.remove(f.remote, seen.claim)
	f.remove(f.remote, seen.pv)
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
	f.AwaitGone(f.remote, unfinished)
	f.AwaitGone(f.remote, finished)
	for why, dv := range kept {
		f.Expect(f.Exists(f.remote, dv)).To(BeTrue(), why)
	}
}
