package relocation_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

func TestAVMThatIsNobodysMachineHoldsUpAMove(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	rescue := &kubevirtv1.VirtualMachine{ObjectMeta: f.Meta("rescue")}
	rescue.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{}
	rescue.Spec.Template.Spec.Volumes = []kubevirtv1.Volume{controllertest.ClaimVolume(data.dv.Name, false)}
	f.Management.Create(t, rescue)

	r := f.request("move", f.blue, f.green)
	f.Await(r, ready, infrav1.ReasonSourceInUse, "VM rescue")
	f.Expect(f.tenancy(data)).To(belongTo(f.blue))
	f.Delete(f.Management, rescue)
	f.Await(r, ready, infrav1.ReasonMoved)
}

func TestTheTargetsExclusionsAndLimitsHoldForAMove(t *testing.T) {
	f := setup(t)
	first, second, bridge := f.provision("first"), f.provision("second"), f.green.bridge
	f.Edit(f.Management, bridge, func() {
		bridge.Spec.Exclude, bridge.Spec.Limits.Volumes = []infrav1.ClassPattern{infrav1.ClassPattern(f.class)}, new(int32(1))
	})
	r := f.request("move", f.blue, f.green, f.claims("first", "second"))
	f.Await(r, ready, infrav1.ReasonNoMatchingClass, "spec.exclude")

	f.Edit(f.Management, bridge, func() { bridge.Spec.Exclude = nil })
	f.Await(r, ready, infrav1.ReasonOverLimit, "limit of volumes is 1, with 0 in use and 2 more")
	for _, v := range []*volume{first, second} {
		f.Expect(f.tenancy(v)).To(And(belongTo(f.blue), HaveField("Move.To", "")))
	}
	f.Edit(f.Management, bridge, func() { bridge.Spec.Limits.Volumes = new(int32(2)) })
	f.Await(r, ready, infrav1.ReasonMoved)
}

func TestAVolumeThatIsRecordedForAnotherNamespaceIsNotTheSourcesWhateverItsID(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	tenancy := ptr.Deref(f.tenancy(data), record.Tenancy{Cluster: f.blue.Cluster()})
	tenancy.Cluster.Namespace = "another-team"
	f.Edit(f.Management, data.dv, func() { tenancy.Write(data.dv) })

	r := f.request("move", f.blue, f.green)
	f.Eventually(controllertest.Read(f.Fixture, f.Management, r)).Should(HaveField("Status.Conditions", ContainElement(HaveField("Message", ContainSubstring("not the source's")))))
	f.Expect(f.tenancy(data)).To(Equal(&tenancy))
}
