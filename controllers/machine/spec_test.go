package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestNoVMIsMadeWithAKeyThatKubeVirtWouldDrop(t *testing.T) {
	for name, c := range map[string]struct {
		spec string
		keys []string
	}{
		"misspelt": {
			`{"template":{"spec":{"evictonStrategy":"External","nodeSelecter":{"a":"b"},"domain":{"devices":{"gpu":[{"name":"g"}]}}}}}`,
			[]string{"spec.template.spec.evictonStrategy", "spec.template.spec.nodeSelecter", "spec.template.spec.domain.devices.gpu"},
		},
		"in another case":       {`{"RunStrategy":"Halted","template":{}}`, []string{"spec.RunStrategy"}},
		"in an item of a list":  {`{"template":{"spec":{"tolerations":[{"key":"a"},{"efect":"NoSchedule"}]}}}`, []string{"spec.template.spec.tolerations[1].efect"}},
		"in the VMI's metadata": {`{"template":{"metadata":{"lables":{"a":"b"}}}}`, []string{"spec.template.metadata.lables"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.machine.Spec.VirtualMachineTemplate.Spec.Raw = []byte(c.spec)
			f.create()
			f.await(clusterv1.ReadyCondition, infrav1.ReasonUnknownKeys, c.keys...)
			f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())

			f.Edit(f.Management, f.machine, func() { f.machine.Spec = controllertest.MachineSpec() })
			f.boot()
			f.Expect(meta.FindStatusCondition(f.machine.Status.Conditions, infrav1.VMUpToDateCondition)).To(BeNil())
		})
	}
}

func TestAnEditThatComesTooLateForTheVMIsReported(t *testing.T) {
	f := setup(t)
	spec := &f.machine.Spec.VirtualMachineTemplate.Spec
	const made, edited = `{"template":{"metadata":{},"spec":{"domain":{"memory":{"guest":"4Gi"}}}}}`, `{"template":{"spec":{"domain":{"memory":{"guest":"8Gi"}}}}}`
	spec.Raw = []byte(`{"template":{"metadata":{"creationTimestamp":null},"spec":{"domain":{"memory":{"guest":"4Gi"}}}}}`)
	f.create()
	f.boot()
	f.Edit(f.Management, f.machine, func() { f.machine.Spec.Network.Internal = []string{"default"} })
	f.settle()
	f.Expect(meta.FindStatusCondition(f.machine.Status.Conditions, infrav1.VMUpToDateCondition)).To(BeNil())

	f.Edit(f.Management, f.machine, func() { spec.Raw = []byte(edited) })
	f.await(infrav1.VMUpToDateCondition, infrav1.ReasonSpecChanged, "new template", infrav1.MadeFromAnnotation)
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
	f.Expect(controllertest.Read(f.Fixture, f.infra, f.vm)()).To(HaveField("Spec.Template.Spec.Domain.Memory.Guest.String()", "4Gi"))

	f.Edit(f.Management, f.machine, func() { spec.Raw = []byte(made) })
	f.await(infrav1.VMUpToDateCondition, infrav1.ReasonUpToDate)

	f.Edit(f.Management, f.machine, func() { spec.Raw = []byte(edited) })
	f.await(infrav1.VMUpToDateCondition, infrav1.ReasonSpecChanged)
	f.Edit(f.Management, f.machine, func() { delete(f.machine.Annotations, infrav1.MadeFromAnnotation) })
	f.await(infrav1.VMUpToDateCondition, infrav1.ReasonUpToDate)
}

func TestAVMFollowsItsBootstrapDataUntilItsFirstBoot(t *testing.T) {
	f := setup(t)
	f.create()
	f.startVMI(kubevirtv1.VirtualMachineInstanceStatus{Conditions: []kubevirtv1.VirtualMachineInstanceCondition{
		{Type: "PodScheduled", Status: corev1.ConditionFalse, Reason: "Unschedulable"},
	}})
	f.await(clusterv1.ReadyCondition, infrav1.ReasonUnschedulable)
	secret := controllertest.Read(f.Fixture, f.infra, f.secret)
	have := func(userdata string) OmegaMatcher {
		return HaveField("Data", HaveKeyWithValue("userdata", []byte(userdata)))
	}

	f.Edit(f.Management, f.bootstrap, func() { f.bootstrap.Data["value"] = []byte("rotated") })
	f.Eventually(secret).Should(have("rotated"))
	next := &corev1.Secret{ObjectMeta: f.Meta("next"), Data: map[string][]byte{"value": []byte("replaced")}}
	f.Edit(f.Management, f.owner, func() { f.owner.Spec.Bootstrap.DataSecretName = &next.Name })
	f.settle()
	f.Expect(secret()).To(have("rotated"))
	f.Management.Create(t, next)
	f.Eventually(secret).Should(have("replaced"))

	f.Delete(f.infra, f.vmi)
	f.vmi.ResourceVersion = ""
	f.boot()
	f.Edit(f.Management, next, func() { next.Data["value"] = []byte("too late") })
	f.settle()
	f.Expect(secret()).To(have("replaced"))
}
