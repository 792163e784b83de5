// Package machine reconciles a KubevirtMachine: it makes the VM once, in the zone that its disks allow, reports on it,
// and labels its Node.
package machine

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/infracluster"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;delete

type reconciler struct {
	controllers.Shared
	client    client.Client
	live      client.Reader
	recorder  events.EventRecorder
	connector *infracluster.Connector
	mobility  *migrations.MobilityReader
	tenants   *tenants.Connector
	reports   *report.Reporter
}

// pass is one reconcile of one machine.
type pass struct {
	*reconciler
	machine *infrav1.KubevirtMachine
	report  *report.Report
	// owner and cluster are nil when they do not exist, which a deletion must bear.
	owner   *clusterv1.Machine
	cluster *clusterv1.Cluster
	infra   *infracluster.Access
	// stepBegan is when the machine was made, and then when its VM was.
	stepBegan time.Time
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	machine := &infrav1.KubevirtMachine{}
	if err := r.client.Get(ctx, req.NamespacedName, machine); err != nil || r.Skips(machine) || annotations.IsExternallyManaged(machine) {
		r.connector.Release(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if r.reports.Outdated(machine) {
		return ctrl.Result{}, nil
	}
	p := &pass{reconciler: r, machine: machine, report: r.reports.Begin(machine), stepBegan: machine.CreationTimestamp.Time}
	if err := p.findOwners(ctx); err != nil {
		return ctrl.Result{}, err
	}
	if p.report.Paused(p.cluster) {
		return p.report.Finish(ctx, nil)
	}

	var err error
	if machine.DeletionTimestamp.IsZero() {
		err = p.sync(ctx)
	} else {
		err = p.delete(ctx)
	}
	// Health checks act on Ready, so it follows the VM alone: an unreachable cluster must not get machines replaced.
	p.report.Summarize(infrav1.VMProvisionedCondition)
	p.delayRoutineStatus()
	return p.report.Finish(ctx, err)
}

func (p *pass) sync(ctx context.Context) error {
	if err := p.awaitOwners(ctx); err != nil {
		return p.beforeCreation(err)
	}
	id, err := identity.Ensure(ctx, p.client, p.cluster)
	if err != nil {
		return p.beforeCreation(err)
	}
	owner := vms.OwnerOf(p.machine)
	// Only a VM that exists keeps the ID that it was made with. A new one gets none that a template could have brought.
	if owner.ClusterName = p.cluster.Name; owner.ClusterID == "" || p.machine.Spec.ProviderID == "" {
		owner.ClusterID = id
	}

	var state vms.State
	secretRef, err := p.connect(ctx, func() (err error) {
		state, err = p.observe(ctx, owner)
		return err
	})
	if err != nil {
		return p.beforeCreation(p.report.Fail(infrav1.InfraReachableCondition, err))
	}
	p.report.True(infrav1.InfraReachableCondition, infrav1.ReasonConnected, "")

	// From here on something may be made, so the machine keeps all that its deletion needs.
	controllerutil.AddFinalizer(p.machine, infrav1.MachineFinalizer)
	identity.Stamp(p.machine, p.cluster, owner.ClusterID)
	p.keepCredential(ctx, secretRef)

	if state.VM == nil {
		if state.VM, err = p.create(ctx, owner, state); err != nil {
			p.setGone()
			return p.report.Fail(infrav1.VMProvisionedCondition, err)
		}
	}
	p.machine.Spec.ProviderID, p.stepBegan = "kubevirt://"+p.machine.Name, state.VM.CreationTimestamp.Time

	vmErr := errors.Join(p.reportVM(ctx, state), p.reportMigration(ctx, state))
	placement, err := p.reportPlacement(ctx, state)
	if err != nil {
		return errors.Join(vmErr, err)
	}
	return errors.Join(vmErr, p.syncNode(ctx, placement))
}

func (p *pass) observe(ctx context.Context, owner vms.Owner) (vms.State, error) {
	if p.machine.Spec.ProviderID == "" {
		return vms.ObserveCached(ctx, p.infra, owner) // The attempt to create the VM confirms a miss.
	}
	return vms.Observe(ctx, p.infra, owner)
}

// beforeCreation reports err as the reason that there is no VM yet. Once there is one, err says nothing about it.
func (p *pass) beforeCreation(err error) error {
	if p.machine.Spec.ProviderID != "" {
		return err
	}
	return p.report.Fail(infrav1.VMProvisionedCondition, err)
}

func (p *pass) delete(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.machine, infrav1.MachineFinalizer) {
		return nil
	}
	p.machine.Status.Ready = false
	_, err := p.connect(ctx, func() error { return vms.Delete(ctx, p.infra, vms.OwnerOf(p.machine)) })
	if err == nil {
		err = p.releaseAddresses(ctx)
	}
	if err == nil {
		err = p.removeUnclaimedNode(ctx)
	}
	if err != nil {
		return p.report.Fail(infrav1.VMProvisionedCondition, err)
	}
	controllerutil.RemoveFinalizer(p.machine, infrav1.MachineFinalizer)
	return nil
}
