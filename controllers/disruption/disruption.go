// Package disruption handles a machine whose host has failed or is drained. One controller does both, so that no two act on
// one VM.
//
// A guest that is out of reach keeps its volumes until it is fenced, and then its Node is tainted out of service. A drain that
// KubeVirt leaves to Berth takes these steps:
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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/keymutex"
	"k8s.io/utils/lru"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/guests"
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
	// reminded has, by a VMI's UID, when KubeVirt was last reminded of it.
	reminded *lru.Cache
}

// pass is one reconcile of a machine that has something to record, or is leaving its host.
type pass struct {
	*reconciler
	machine *infrav1.KubevirtMachine
	report  *report.Report
	record  *record.Evacuation
	owner   *clusterv1.Machine
	cluster *clusterv1.Cluster
	policy  infrav1.EvacuationPolicy

	infra  *infracluster.Access
	guests *guests.Ledger
	state  vms.State
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cached := &infrav1.KubevirtMachine{}
	if err := r.Client.Get(ctx, req.NamespacedName, cached, client.UnsafeDisableDeepCopy); err != nil || !r.serves(cached) {
		r.Connector.Release(req.NamespacedName)
		countDoubt(req.NamespacedName, "", nil)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{reconciler: r}
	infraErr := p.observe(ctx, cached)
	evacuates := cached.DeletionTimestamp.IsZero() && (infraErr == nil && p.guests.Evicted() || !atRest(cached))
	switch {
	case evacuates:
		// Evacuations are rare, and a step that was taken from a stale record could not be taken back.
		p.machine = &infrav1.KubevirtMachine{}
		if err := r.Live.Get(ctx, req.NamespacedName, p.machine); err != nil || !r.serves(p.machine) {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	case p.guests == nil:
		// The machine controller reports an infra cluster that cannot be read.
		return ctrl.Result{}, problem.Transient(infraErr)
	case infraErr == nil && p.guests.Settled() && !reportsFencing(cached) && !metav1.HasAnnotation(cached.ObjectMeta, infrav1.FencedAnnotation):
		return ctrl.Result{RequeueAfter: p.guests.DueIn}, nil
	case r.Reports.Outdated(cached):
		return ctrl.Result{}, nil
	default:
		p.machine = cached.DeepCopy()
	}
	return p.run(ctx, evacuates, infraErr)
}

// observe asks only the caches, as it runs for every machine. It leaves the guests nil if the infra cluster cannot be read.
func (p *pass) observe(ctx context.Context, machine *infrav1.KubevirtMachine) (err error) {
	at, _ := site.OfVM(machine)
	if p.infra, err = at.ConnectFor(ctx, p.Connector, client.ObjectKeyFromObject(machine)); err != nil {
		return err
	}
	state, err := vms.Peek(ctx, p.infra, vms.OwnerOf(machine))
	if err == nil {
		p.guests, err = guests.Read(ctx, p.infra, state, types.UID(machine.Annotations[infrav1.FencedAnnotation]), p.Clock.Now(), p.Reports.Note)
	}
	return err
}

func (p *pass) run(ctx context.Context, evacuates bool, infraErr error) (ctrl.Result, error) {
	p.report = p.Reports.Begin(p.machine)
	// A VM that is being deleted must be let go also when its parents have gone.
	if err := client.IgnoreNotFound(p.findOwners(ctx)); err != nil || annotations.IsPaused(cmp.Or(p.cluster, &clusterv1.Cluster{}), p.machine) {
		return ctrl.Result{}, err
	}
	if p.cluster == nil && p.machine.DeletionTimestamp.IsZero() || infraErr == nil && p.guests.VM != nil && p.Reports.Outdated(p.guests.VM) {
		return ctrl.Result{}, nil
	}
	fenceErr := infraErr
	var reminderErr error
	if infraErr == nil {
		fenceErr, reminderErr = p.fence(ctx), p.remindKubeVirt(ctx)
	}
	if p.guests != nil {
		p.setFenced(fenceErr)
	}
	if evacuates && p.machine.DeletionTimestamp.IsZero() {
		if infraErr == nil {
			infraErr = p.evacuate(ctx)
		}
		p.setEvacuated(infraErr)
	}
	return p.report.Finish(ctx, fenceErr, reminderErr)
}

// serves is true of a machine that has a VM, and is this manager's.
func (r *reconciler) serves(machine *infrav1.KubevirtMachine) bool {
	_, seen := site.OfVM(machine)
	return seen && machine.Spec.ProviderID != "" && !r.Skips(machine) && !annotations.IsExternallyManaged(machine)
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

func (p *pass) evacuate(ctx context.Context) (err error) {
	if p.record, err = record.ReadEvacuation(p.machine); err != nil {
		return problem.Stalled(infrav1.ReasonInvalidRecord, "%v; remove the annotation to start afresh", err)
	}
	// No migration or restart gets a guest off a host that does not answer.
	if guest := p.guests.Of(p.guests.VMI); guest != nil && !p.guests.VMI.IsFinal() && (guest.Doubted() || guest.Fenced()) {
		return problem.Waiting(infrav1.ReasonWaitingForFencing, "waiting for host %s to answer, or for the VMI to go; see the condition %s", p.guests.Host(), infrav1.FencedCondition)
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
