package machine

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/mobility"
)

// reportMigration tells whether the VM can migrate, and how it last did. While it does not run, the last word stands.
func (p *pass) reportMigration(ctx context.Context, state vms.State) error {
	if last := state.LastMigration(); last != nil {
		p.machine.Status.LastMigration = last
	}
	if state.Host() == "" {
		return nil
	}
	p.reportHotplug(state)
	instance, err := p.mobility.Read(ctx, p.infra, state)
	if err != nil {
		return err
	}
	verdict := instance.Migration()
	if verdict.Status == metav1.ConditionFalse || len(instance.Confined()) > 0 {
		p.nameTenantClaims(ctx, instance.Disks)
		verdict = instance.Migration()
	}
	switch verdict.Status {
	case metav1.ConditionTrue:
		p.report.True(infrav1.VMLiveMigratableCondition, verdict.Reason, "")
	case metav1.ConditionFalse:
		// Many VMs are not meant to migrate, so this is no warning.
		_ = p.report.Fail(infrav1.VMLiveMigratableCondition, problem.Waiting(verdict.Reason, "%s", verdict.Message))
	}
	p.reportReach(instance)
	return nil
}

// reportReach says nothing of a machine that never had a finding, which spares a write for each attach.
func (p *pass) reportReach(instance migrations.Mobility) {
	switch confined := instance.Confined(); {
	case len(confined) > 0:
		_ = p.report.Fail(infrav1.VolumesFollowVMCondition, problem.Stalled(infrav1.ReasonVolumeConfined,
			"the VM may move to hosts that are out of reach of %s; Berth's own migrations avoid them, but others can fail, "+
				"so move the data to a class that the bridge offers", mobility.Describe(confined)))
	case instance.Denied != "":
		_ = p.report.Fail(infrav1.VolumesFollowVMCondition, problem.Stalled(infrav1.ReasonPermissionDenied,
			"to tell how far hot-plugged volumes reach, the infra credential needs permission to %s", instance.Denied))
	case meta.FindStatusCondition(p.machine.Status.Conditions, infrav1.VolumesFollowVMCondition) != nil:
		p.report.True(infrav1.VolumesFollowVMCondition, infrav1.ReasonVolumesFollow, "")
	}
}

// nameTenantClaims finds the claims that bridged volumes serve. A tenant that does not answer only shortens a message.
func (p *pass) nameTenantClaims(ctx context.Context, disks []mobility.Disk) {
	if !slices.ContainsFunc(disks, func(d mobility.Disk) bool { return d.Hotplugged }) {
		return
	}
	var volumes corev1.PersistentVolumeList
	tenant, err := p.tenants.Connect(ctx, p.cluster)
	if err == nil {
		err = tenant.List(ctx, &volumes, client.UnsafeDisableDeepCopy)
	}
	if err != nil {
		ctrl.LoggerFrom(ctx).V(1).Info("Cannot name the tenant's claims", "reason", err.Error())
	}
	claims := map[string]string{}
	for i := range volumes.Items {
		if pv := &volumes.Items[i]; record.Handle(pv) != "" && pv.Spec.ClaimRef != nil {
			claims[record.Handle(pv)] = pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name
		}
	}
	for i := range disks {
		disks[i].TenantClaim = claims[disks[i].Claim]
	}
}
