// Package disruption takes a machine off a drained host, when KubeVirt leaves that to Berth.
//
//	Choosing ─→ Migrating ─────────────→ Migrated
//	  │  ↑_________│ failed or timed out
//	  ├───────→ Draining → Restarting ─→ Restarted
//	  └───────→ Remediating, until Cluster API deletes the machine
//
// Each step is stored on the KubevirtMachine before it is acted on, and each can be repeated. No step waits in a worker.
package disruption

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/keymutex"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/site"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinehealthchecks,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinedrainrules,verbs=list

type reconciler struct {
	*controllers.Base
	mobility *migrations.MobilityReader
	// turns is held, for one cluster, from finding that it is a machine's turn until that is stored.
	turns keymutex.KeyMutex
}

// pass is one reconcile of a machine that is leaving its host.
type pass struct {
	*reconciler
	machine *infrav1.KubevirtMachine
	report  *report.Report
	record  *record.Evacuation
	owner   *clusterv1.Machine
	cluster *clusterv1.Cluster
	policy  infrav1.EvacuationPolicy

	infra *infracluster.Access
	state vms.State
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	machine := &infrav1.KubevirtMachine{}
	if err := r.Client.Get(ctx, req.NamespacedName, machine, client.UnsafeDisableDeepCopy); err != nil || !r.serves(machine) {
		r.Connector.Release(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	at, _ := site.OfVM(machine)
	infra, infraErr := at.ConnectFor(ctx, r.Connector, req.NamespacedName)
	evicted := false
	if infraErr == nil {
		evicted, infraErr = isEvicted(ctx, infra, machine)
	}
	if !evicted && atRest(machine) {
		// The machine controller reports an infra cluster that cannot be read.
		return ctrl.Result{}, problem.Transient(infraErr)
	}

	// Evacuations are rare, and a step that was taken from a stale record could not be taken back.
	machine = &infrav1.KubevirtMachine{}
	if err := r.Live.Get(ctx, req.NamespacedName, machine); err != nil || !r.serves(machine) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{reconciler: r, machine: machine, report: r.Reports.Begin(machine), infra: infra}
	if err := p.findOwners(ctx); err != nil || p.cluster == nil || annotations.IsPaused(p.cluster, machine) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	err := infraErr
	if err == nil {
		err = p.sync(ctx)
	}
	p.setEvacuated(err)
	return p.report.Finish(ctx)
}

// serves is true of a machine that has a VM, and is this manager's.
func (r *reconciler) serves(machine *infrav1.KubevirtMachine) bool {
	_, seen := site.OfVM(machine)
	return seen && machine.Spec.ProviderID != "" && machine.DeletionTimestamp.IsZero() && !r.Skips(machine) && !annotations.IsExternallyManaged(machine)
}

// isEvicted asks only the cache, as it runs for every machine.
func isEvicted(ctx context.Context, infra *infracluster.Access, machine *infrav1.KubevirtMachine) (bool, error) {
	vmi, err := infracluster.OrNil(infra.VMIs().Peek(ctx, machine.Name))
	return vmi != nil && vms.OwnerOf(machine).Owns(vmi) && vms.State{VMI: vmi}.Evicted(), err
}

// atRest is true if the machine was never evacuated, or its status tells how the last evacuation ended.
func atRest(machine *infrav1.KubevirtMachine) bool {
	last, err := record.ReadEvacuation(machine)
	reported := meta.FindStatusCondition(machine.Status.Conditions, infrav1.EvacuatedCondition)
	if last == nil {
		return err == nil && reported == nil
	}
	return !last.Open() && reported != nil && reported.Status == metav1.ConditionTrue
}

func (p *pass) findOwners(ctx context.Context) (err error) {
	if p.owner, err = util.GetOwnerMachine(ctx, p.Client, p.machine.ObjectMeta); p.owner == nil {
		return err
	}
	parents, err := site.FindParents(ctx, p.Client, p.machine.Namespace, p.owner.Spec.ClusterName)
	// Without its KubevirtCluster, a cluster's policy is not known.
	if parents.InfraCluster != nil || parents.Cluster != nil && parents.Cluster.Spec.InfrastructureRef.Kind != infrav1.ClusterKind {
		p.cluster, p.policy = parents.Cluster, p.machine.Spec.Evacuation.Or(cmp.Or(parents.InfraCluster, &infrav1.KubevirtCluster{}).Spec.Evacuation)
	}
	return err
}

func (p *pass) sync(ctx context.Context) (err error) {
	if p.record, err = record.ReadEvacuation(p.machine); err != nil {
		return problem.Stalled(infrav1.ReasonInvalidRecord, "%v; remove the annotation to start afresh", err)
	}
	if p.state, err = vms.Observe(ctx, p.infra, vms.OwnerOf(p.machine)); err != nil {
		return err
	}
	if !p.record.Open() && p.state.Evicted() {
		p.record = &record.Evacuation{Instance: p.state.VMI.UID, Host: p.state.Host()}
		return p.enter(ctx, record.Choosing)
	}
	return p.step(ctx)
}
