// Package migration imitates KubeVirt's live migration, and its evacuation of VMIs from drained hosts.
package migration

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// Timing says how long the parts of a migration take.
type Timing struct {
	// Copy is how long a migration stays Running.
	Copy time.Duration
	// UnschedulableTimeout fails a migration whose target Pod finds no host.
	UnschedulableTimeout time.Duration
	// TargetTimeout is how long a target that lacks a volume waits for its guest.
	TargetTimeout time.Duration
	// EvacuationBackoff is the pause before a failed evacuation is tried again.
	EvacuationBackoff time.Duration
}

// Controller moves a VMI to a target Pod, which the real scheduler places.
type Controller struct {
	Client client.Client
	// Live reads past the cache.
	Live   client.Reader
	Timing Timing

	pending, idle, copying, backoff loop.Timers
	held, failing                   sync.Map
	released                        chan event.TypedGenericEvent[client.ObjectKey]
	// starting is held from finding room for a migration until its target exists.
	starting sync.Mutex
}

// job is a migration with what was observed around it. The VMI, the target and its attachment Pod may be nil.
type job struct {
	*kubevirtv1.VirtualMachineInstanceMigration
	vmi                *kubevirtv1.VirtualMachineInstance
	target, attachment *corev1.Pod
	// held says that a test keeps the migration in its phase.
	held bool
}

// Setup adds the migration and evacuation controllers to the manager.
func (c *Controller) Setup(mgr manager.Manager) error {
	c.released = make(chan event.TypedGenericEvent[client.ObjectKey], 256)
	of := func(name func(client.Object) string) handler.EventHandler {
		return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []reconcile.Request {
			return c.migrationsOf(ctx, client.ObjectKey{Namespace: obj.GetNamespace(), Name: name(obj)})
		})
	}
	return errors.Join(
		loop.New(mgr, "migration", &kubevirtv1.VirtualMachineInstanceMigration{}).
			Watches(&kubevirtv1.VirtualMachineInstance{}, of(client.Object.GetName)).
			Watches(&corev1.Pod{}, of(virt.InstanceName)).
			Watches(&kubevirtv1.VirtualMachineInstanceMigration{}, handler.EnqueueRequestsFromMapFunc(c.queued)).
			Watches(&kubevirtv1.KubeVirt{}, handler.EnqueueRequestsFromMapFunc(c.queued)).
			WatchesRawSource(source.Channel(c.released, handler.TypedEnqueueRequestsFromMapFunc(c.migrationsOf))).
			Complete(loop.Timed(c.Client, c.reconcile)),
		loop.New(mgr, "evacuation", &kubevirtv1.VirtualMachineInstance{}).
			Watches(&kubevirtv1.VirtualMachineInstanceMigration{}, loop.Named(func(obj client.Object) string {
				return obj.GetLabels()[kubevirtv1.MigrationSelectorLabel]
			})).
			Complete(loop.Timed(c.Client, c.evacuate)),
	)
}

func list(ctx context.Context, c client.Reader, vmi client.ObjectKey) ([]kubevirtv1.VirtualMachineInstanceMigration, error) {
	var migrations kubevirtv1.VirtualMachineInstanceMigrationList
	err := c.List(ctx, &migrations, client.InNamespace(vmi.Namespace), client.MatchingLabels{kubevirtv1.MigrationSelectorLabel: vmi.Name})
	return migrations.Items, err
}

func (c *Controller) migrationsOf(ctx context.Context, vmi client.ObjectKey) []reconcile.Request {
	migrations, _ := list(ctx, c.Client, vmi) // The cache fails only while it stops.
	var requests []reconcile.Request
	for _, migration := range migrations {
		if !migration.IsFinal() {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&migration)})
		}
	}
	return requests
}

// Hold keeps the VMI's migrations in a phase, until the returned function is called.
func (c *Controller) Hold(vmi client.ObjectKey, phase kubevirtv1.VirtualMachineInstanceMigrationPhase) (release func()) {
	c.held.Store(vmi, phase)
	return func() {
		c.held.Delete(vmi)
		c.released <- event.TypedGenericEvent[client.ObjectKey]{Object: vmi}
	}
}

// Fail makes the VMI's migrations fail where they would have finished, until the returned function is called.
func (c *Controller) Fail(vmi client.ObjectKey, reason string) (mend func()) {
	c.failing.Store(vmi, reason)
	return func() { c.failing.Delete(vmi) }
}

func (c *Controller) reconcile(ctx context.Context, migration *kubevirtv1.VirtualMachineInstanceMigration) (time.Duration, error) {
	j, err := c.observe(ctx, migration)
	if err != nil {
		return 0, err
	}
	if migration.IsFinal() {
		return 0, c.finish(ctx, j)
	}
	before := migration.DeepCopy()
	wait, err := c.advance(ctx, j)
	if err != nil {
		return 0, err
	}
	if state := j.state(); state != nil {
		migration.Status.MigrationState = state
	}
	return wait, loop.SaveStatus(ctx, c.Client, before, migration)
}

// observe reads past the cache, as each step depends on what the one before it wrote.
func (c *Controller) observe(ctx context.Context, migration *kubevirtv1.VirtualMachineInstanceMigration) (j job, err error) {
	j = job{VirtualMachineInstanceMigration: migration}
	if j.vmi, err = loop.Find[kubevirtv1.VirtualMachineInstance](ctx, c.Live, j.Namespace, j.Spec.VMIName); j.vmi == nil {
		return j, err
	}
	if phase, held := c.held.Load(client.ObjectKeyFromObject(j.vmi)); held {
		j.held = phase == j.Status.Phase
	}
	var pods corev1.PodList
	err = c.Live.List(ctx, &pods, client.InNamespace(j.Namespace), client.MatchingLabels{kubevirtv1.MigrationJobLabel: string(j.UID)})
	for i := range pods.Items {
		if pod := &pods.Items[i]; virt.IsLauncher(pod) {
			j.target = pod
		} else {
			j.attachment = pod
		}
	}
	return j, err
}

func (j job) targetName() string { return virt.LauncherName(j.vmi, string(j.UID)) }

// state returns the VMI's migration state, if it is this migration's.
func (j job) state() *kubevirtv1.VirtualMachineInstanceMigrationState {
	if j.vmi == nil || j.vmi.Status.MigrationState == nil || j.vmi.Status.MigrationState.MigrationUID != j.UID {
		return nil
	}
	return j.vmi.Status.MigrationState
}

func (j job) setPhase(phase kubevirtv1.VirtualMachineInstanceMigrationPhase) {
	j.Status.Phase = phase
	j.Status.PhaseTransitionTimestamps = append(j.Status.PhaseTransitionTimestamps,
		kubevirtv1.VirtualMachineInstanceMigrationPhaseTransitionTimestamp{Phase: phase, PhaseTransitionTimestamp: metav1.Now()})
}

// moveOn enters the next phase, unless the migration is held.
func (j job) moveOn(phase kubevirtv1.VirtualMachineInstanceMigrationPhase) {
	if !j.held {
		j.setPhase(phase)
	}
}

func (j job) setCondition(kind kubevirtv1.VirtualMachineInstanceMigrationConditionType) {
	if !slices.ContainsFunc(j.Status.Conditions, func(c kubevirtv1.VirtualMachineInstanceMigrationCondition) bool { return c.Type == kind }) {
		j.Status.Conditions = append(j.Status.Conditions, kubevirtv1.VirtualMachineInstanceMigrationCondition{
			Type: kind, Status: corev1.ConditionTrue, LastProbeTime: metav1.Now(),
		})
	}
}

// finish ends the launcher that the guest is not in, and lets the migration go.
func (c *Controller) finish(ctx context.Context, j job) error {
	c.pending.Forget(j.UID)
	c.idle.Forget(j.UID)
	c.copying.Forget(j.UID)
	if len(j.Finalizers) == 0 {
		return nil
	}
	var err error
	if j.Status.Phase == kubevirtv1.MigrationSucceeded {
		var left *corev1.Pod
		if left, err = loop.Find[corev1.Pod](ctx, c.Live, j.Namespace, j.Status.MigrationState.SourcePod); left != nil {
			err = hosts.Exit(ctx, c.Client, left, corev1.PodSucceeded)
		}
	} else if j.target != nil {
		err = loop.Delete(ctx, c.Client, j.target)
	}
	if err != nil {
		return err
	}
	return loop.Release(ctx, c.Client, j.VirtualMachineInstanceMigration, kubevirtv1.VirtualMachineInstanceMigrationFinalizer)
}
