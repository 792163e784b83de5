package retention_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/internal/record"
)

func TestAVolumeWhoseClaimWentWhileTheProvisionerWasDownIsNotLeaked(t *testing.T) {
	f := setup(t)
	madeFor := func(claim types.UID, made record.Volume) func(*cdiv1.DataVolume) {
		return func(dv *cdiv1.DataVolume) {
			dv.Name = "pvc-" + string(claim)
			made.Write(dv)
		}
	}
	untouched := record.Volume{Untouched: true}
	seen := f.volume("seen", retain, madeFor(uuid.NewUUID(), untouched))
	pending := &corev1.PersistentVolumeClaim{ObjectMeta: seen.claim.ObjectMeta, Spec: seen.claim.Spec}
	pending.Name, pending.ResourceVersion = "pending", ""
	f.remote.Create(t, pending)
	f.remove(f.remote, seen.claim)
	f.remove(f.remote, seen.pv)
	listed := f.dataVolume("", madeFor(uuid.NewUUID(), untouched))
	f.vm("holder", "", volume{DataVolume: listed})
	kept := map[string]*cdiv1.DataVolume{
		"its claim still waits for it":         f.dataVolume("", madeFor(pending.UID, untouched)),
		"it was attached while nobody watched": f.dataVolume("", madeFor(uuid.NewUUID(), record.Volume{})),
		"it is not named after a claim":        f.dataVolume("", madeFor("by-hand", untouched)),
		"the tenant once had it":               seen.DataVolume,
		"a VM lists it":                        listed,
	}

	unfinished := f.dataVolume("", madeFor(uuid.NewUUID(), record.Volume{Untouched: true, Provisional: true}))
	finished := f.dataVolume("", madeFor(uuid.NewUUID(), untouched))
	f.AwaitGone(f.remote, unfinished)
	f.AwaitGone(f.remote, finished)
	for why, dv := range kept {
		f.Expect(f.Exists(f.remote, dv)).To(BeTrue(), why)
	}
}
