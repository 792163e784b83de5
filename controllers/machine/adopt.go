package machine

import (
	"context"
	"strings"

	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/problem"
)

// adopt takes over a VM that CAPK made, and does nothing to one that carries a decision. A VM whose disks cannot all be
// read stays undecided, so that it gets its labels when they can.
func (p *pass) adopt(ctx context.Context, vm *kubevirtv1.VirtualMachine) error {
	if _, decided := vm.Annotations[infrav1.PlacementAnnotation]; decided {
		return nil
	}
	if err := p.report.Save(ctx); err != nil {
		return err
	}
	if err := vms.Adopt(ctx, p.infra, vms.OwnerOf(p.machine), vm, ptr.Deref(p.owner.Spec.Bootstrap.DataSecretName, "")); err != nil {
		return err
	}
	placement, err := vms.Guaranteed(ctx, p.infra, vm, p.Keys)
	if err != nil {
		return err
	}
	if len(placement.Denied) > 0 {
		return problem.Stalled(infrav1.ReasonPermissionDenied,
			"the adopted VM has no region or zone, as the infra credential may not %s; grant that", strings.Join(placement.Denied, " or "))
	}
	if err = vms.Label(ctx, p.infra, vm, placement); err == nil {
		ctrl.LoggerFrom(ctx).Info("Adopted the VM", "zone", placement.Zone)
	}
	return err
}
