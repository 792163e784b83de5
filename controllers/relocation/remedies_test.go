package relocation_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

// as names the volume, and the claim that it is to get.
func (f *fixture) as(v *volume, claim string) func(*infrav1.VolumeRelocationSpec) {
	return func(spec *infrav1.VolumeRelocationSpec) {
		spec.Volumes = append(spec.Volumes, infrav1.VolumeReference{Name: v.dv.Name, Claim: infrav1.ClaimReference{Namespace: f.app, Name: claim}})
	}
}

func (f *fixture) withdraw(r *infrav1.VolumeRelocation) {
	f.T.Helper()
	f.Delete(f.Management, r)
	f.AwaitGone(f.Management, r)
}

func TestARequestGoesOnByTheRemedyThatItIsGiven(t *testing.T) {
	for remedy, row := range map[string]struct {
		reason  string
		provoke func(*fixture, *volume) (mend func())
	}{
		"create one": {infrav1.ReasonWaitingForBridge, func(f *fixture, _ *volume) func() {
			bridge := &infrav1.StorageBridge{ObjectMeta: f.Meta("next"), Spec: f.green.bridge.Spec}
			bridge.Annotations = f.green.bridge.Annotations
			f.Delete(f.Management, f.green.bridge)
			return func() { f.Management.Create(f.T, bridge) }
		}},
		"set its reclaim policy to Retain": {infrav1.ReasonTargetConflict, func(f *fixture, v *volume) func() {
			other := controllertest.Volume(v.pv.Name, corev1.ReadWriteOnce)
			f.green.Create(f.T, other)
			return func() {
				f.Edit(f.green.Server, other, func() { other.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
				f.Delete(f.green.Server, other)
			}
		}},
		"stop the pods that use it": {infrav1.ReasonWaitingForTarget, func(f *fixture, _ *volume) func() {
			old := f.newClaim("data")
			f.green.Create(f.T, f.appNamespace(), old)
			pod := f.useOn(f.green, "data", "worker")
			f.Delete(f.green.Server, old)
			return func() {
				f.Expect(f.green.Client.Delete(f.T.Context(), pod, client.GracePeriodSeconds(0))).To(Succeed())
			}
		}},
		"which is more than the volume has; delete it": {infrav1.ReasonTargetConflict, func(f *fixture, _ *volume) func() {
			large := f.newClaim("data")
			large.Spec.Resources.Requests = size("2Gi")
			f.green.Create(f.T, f.appNamespace(), large)
			return func() { f.Delete(f.green.Server, large) }
		}},
		"use or delete that clone first": {infrav1.ReasonSourceInUse, func(f *fixture, v *volume) func() {
			clone := &cdiv1.DataVolume{ObjectMeta: f.Meta("clone")}
			clone.Spec.Source = &cdiv1.DataVolumeSource{PVC: &cdiv1.DataVolumeSourcePVC{Namespace: f.Namespace, Name: v.dv.Name}}
			f.Management.Create(f.T, clone)
			return func() { f.Delete(f.Management, clone) }
		}},
		"correct its PersistentVolume in the source": {infrav1.ReasonInvalidRecord, func(f *fixture, v *volume) func() {
			set := func(modes ...corev1.PersistentVolumeAccessMode) {
				f.Edit(f.blue.Server, v.pv, func() { v.pv.Spec.AccessModes = modes })
			}
			set(corev1.ReadWriteOnce, corev1.ReadWriteMany)
			return func() { set(corev1.ReadWriteOnce) }
		}},
	} {
		t.Run(remedy, func(t *testing.T) {
			f := newFixture(t)
			mend := row.provoke(f, f.provision("data"))
			f.start(nil)
			r := f.request("move", f.blue, f.green)
			f.Await(r, ready, row.reason, remedy)
			mend()
			f.Await(r, ready, infrav1.ReasonMoved)
		})
	}
}

func TestAFailoverGoesOnOnceTheVolumeIsTakenOutOfAStrangersVM(t *testing.T) {
	f := newFixture(t)
	data := f.provision("data")
	rescue := &kubevirtv1.VirtualMachine{ObjectMeta: f.Meta("rescue")}
	rescue.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{}
	rescue.Spec.Template.Spec.Volumes = []kubevirtv1.Volume{controllertest.ClaimVolume(data.dv.Name, true)}
	f.Management.Create(t, rescue)
	f.start(nil)
	r := f.request("move", f.blue, f.green, failover)
	f.Await(r, ready, infrav1.ReasonWaitingForDetach, "take the volume out of it")
	f.Edit(f.Management, rescue, func() { rescue.Spec.Template.Spec.Volumes = nil })
	f.Await(r, ready, infrav1.ReasonMoved)
}

func TestAVolumeThatMetAConflictHalfwayArrivesUnderAnotherName(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	r, unplug := f.halfway(data)
	own := f.newClaim("data")
	own.Spec.VolumeName = "elsewhere"
	f.green.Create(t, f.appNamespace(), own)
	unplug()
	f.Await(r, ready, infrav1.ReasonTargetConflict, "delete this request, and give another name")
	f.withdraw(r)
	f.move("renamed", nil, f.green, f.as(data, "other"))
	f.Expect(f.claimIn(f.green, "other")()).To(beBoundTo(data))
}

func TestAVolumeMovesBackUnderTheNameThatItsLeftoverClaimHas(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	f.move("there", f.blue, f.green, f.as(data, "renamed"))
	back := f.request("back", f.green, f.blue, data.byName)
	f.Await(back, ready, infrav1.ReasonTargetConflict, f.app+"/data has this volume already", "give that claim's name")
	f.withdraw(back)
	f.move("again", f.green, f.blue, f.as(data, "data"))
	f.Expect(f.claimIn(f.blue, "data")()).To(And(beBoundTo(data), HaveField("UID", data.claim.UID)))
}

func TestARefusedSelectionSucceedsInTheRequestThatItAsksFor(t *testing.T) {
	f := newFixture(t)
	first, second, bare := f.provision("first", retained), f.provision("second", retained), f.provision("bare", retained)
	for v, claim := range map[*volume]*record.Claim{first: record.ClaimOf(f.newClaim("data")), second: record.ClaimOf(f.newClaim("data")), bare: nil} {
		tenancy := f.tenancy(v)
		tenancy.Claim = claim
		f.Edit(f.Management, v.dv, func() { tenancy.Write(v.dv) })
	}
	f.start(nil)
	for remedy, r := range map[string]*infrav1.VolumeRelocation{
		"name one in spec.volumes, in place of the claim": f.request("claim", f.blue, f.green, failover),
		"give one of them another claim in spec.volumes":  f.request("both", f.blue, f.green, failover, first.byName, second.byName),
		"give it one in spec.volumes":                     f.request("bare", f.blue, f.green, failover, bare.byName),
	} {
		f.Await(r, ready, infrav1.ReasonInvalidSelection, remedy, "make a new one")
	}
	f.move("move", f.blue, f.green, failover, first.byName, f.as(second, "other"), f.as(bare, "named"))
}

func TestAVolumeWhoseTargetHasGoneIsFreeOnceTheRequestIsDeleted(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	f.attach(f.blue, data)
	r := f.request("move", f.blue, f.green)
	f.Await(r, ready, infrav1.ReasonSourceInUse)
	f.Delete(f.Management, f.green.cluster, f.green.bridge)
	f.Await(r, ready, infrav1.ReasonWaitingForCluster, "delete this request")
	f.withdraw(r)
	f.Expect(f.tenancy(data)).To(And(belongTo(f.blue), Not(beHeld())))
}
