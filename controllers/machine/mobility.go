package machine

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/mobility"
)

// readMobility returns nil while the VM does not run.
func (p *pass) readMobility(ctx context.Context) (*migrations.Mobility, error) {
	if p.found.Host() == "" {
		return nil, nil
	}
	instance, err := p.mobility.Read(ctx, p.infra, p.found.State)
	if err != nil {
		return nil, err
	}
	if instance.Migration().Status == metav1.ConditionFalse || len(instance.Confined()) > 0 {
		p.nameTenantClaims(ctx, instance.Disks)
	}
	return &instance, nil
}

// nameTenantClaims finds the claims that bridged volumes serve. A tenant that does not answer only shortens a message.
func (p *pass) nameTenantClaims(ctx context.Context, disks []mobility.Disk) {
	if !slices.ContainsFunc(disks, func(d mobility.Disk) bool { return d.Hotplugged }) {
		return
	}
	var volumes corev1.PersistentVolumeList
	tenant, err := p.Tenants.Connect(p.Cluster)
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
