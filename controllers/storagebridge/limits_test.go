package storagebridge_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/accounts"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/rules/classes"
)

func TestANodeIsLimitedToItsVMsPortsWhileTheTenantHasAVirtioClass(t *testing.T) {
	f := setup(t)
	for name, memory := range map[string]string{"small": "2Gi", "large": "8Gi"} {
		vm := f.foreignVM(name, "c")
		vmi := &kubevirtv1.VirtualMachineInstance{ObjectMeta: *vm.ObjectMeta.DeepCopy()}
		vmi.Spec.Domain.Memory = &kubevirtv1.Memory{Guest: new(resource.MustParse(memory))}
		f.infra.Create(t, vm, vmi)
		f.tenant.Create(t, node(name))
	}
	limitedTo := func(volumes int) OmegaMatcher {
		return And(Not(BeNil()), HaveField("MaxVolumes", BeEquivalentTo(volumes)))
	}
	f.create()
	f.Eventually(f.recordOf("small")).Should(limitedTo(0))

	own := class("own", infrav1.CSIDriverName)
	own.Parameters = map[string]string{classes.BusParameter: string(infrav1.BusVirtio)}
	f.tenant.Create(t, own)
	f.Eventually(f.recordOf("small")).Should(limitedTo(5))
	f.Eventually(f.recordOf("large")).Should(limitedTo(13))

	f.Delete(f.tenant, own)
	f.Eventually(f.recordOf("large")).Should(limitedTo(0))
}

func TestACredentialWithoutTheOptionalPermissionsServesAndIsToldOfThem(t *testing.T) {
	f := setup(t)
	f.connectAs(slices.Concat(accounts.Rules(), controller.EssentialInfraRules(), controller.OptionalInfraRules()[:1])...)
	f.create()
	f.await(credentials, infrav1.ReasonIssued, "may not: update virtualmachines/restart")
	f.Eventually(f.listAs(deploy.Infra, &kubevirtv1.VirtualMachineInstanceMigrationList{}, f.Namespace)).Should(Succeed())
}
