// Package guest stands in for what runs inside the VMs: cloud-init, kubeadm and kubelet. A guest knows only what a real
// one would, which is its hostname, its interfaces and the cloud-init data that its VM references. It never sets a provider
// ID, and sets topology labels only as the CSI node plugin reports them.
package guest

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// Run keeps a guest in every running VMI of an infra cluster, until ctx ends.
func Run(ctx context.Context, infra *rest.Config, tenants *Tenants) error {
	manager, err := ctrl.NewManager(infra, controlplane.InProcess())
	if err != nil {
		return err
	}
	g := &guests{life: ctx, cache: manager.GetClient(), infra: manager.GetAPIReader(), tenants: tenants}
	defer g.wait.Wait()
	err = ctrl.NewControllerManagedBy(manager).
		Named("guest").
		For(&kubevirtv1.VirtualMachineInstance{}).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(g.on), builder.WithPredicates(hosts.GoesOrComes)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 8}).
		Complete(g)
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

type guests struct {
	life    context.Context
	cache   client.Reader
	infra   client.Reader
	tenants *Tenants
	disks   rootDisks

	running sync.Map // From the VMI's key to its *instance.
	wait    sync.WaitGroup
}

// instance is the guest of one VMI.
type instance struct {
	*guest
	uid types.UID
	end func(cause error)
}

func (g *guests) on(ctx context.Context, host client.Object) (requests []ctrl.Request) {
	var vmis kubevirtv1.VirtualMachineInstanceList
	_ = g.cache.List(ctx, &vmis, client.MatchingLabels{kubevirtv1.NodeNameLabel: host.GetName()}) // The cache fails only while it stops.
	for _, vmi := range vmis.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&vmi)})
	}
	return requests
}

func (g *guests) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	vmi := &kubevirtv1.VirtualMachineInstance{}
	if err := g.cache.Get(ctx, request.NamespacedName, vmi); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	// To its tenant, a guest that is cut off is as good as dead.
	lost, err := hosts.IsDown(ctx, g.cache, vmi.Status.NodeName)
	if err != nil {
		return ctrl.Result{}, err
	}
	runs := vmi.IsRunning() && vmi.DeletionTimestamp == nil && !lost

	if value, found := g.running.Load(request); found {
		current := value.(*instance)
		if runs && current.uid == vmi.UID {
			current.observe(vmi)
			return ctrl.Result{}, nil
		}
		if lost || vmi.Status.Phase == kubevirtv1.Failed {
			current.end(errLost)
		} else {
			current.end(errPowerOff)
		}
		g.running.Delete(request)
	}
	if runs {
		g.running.Store(request, g.powerOn(vmi))
	}
	return ctrl.Result{}, nil
}

func (g *guests) powerOn(vmi *kubevirtv1.VirtualMachineInstance) *instance {
	log := ctrl.Log.WithName("guest").WithValues("vmi", client.ObjectKeyFromObject(vmi))
	ctx, cancel := context.WithCancelCause(ctrl.LoggerInto(g.life, log))
	done := make(chan struct{})
	guest := newGuest(vmi, g.infra, g.tenants, &g.disks)
	g.wait.Go(func() {
		defer close(done)
		guest.run(ctx)
	})
	return &instance{guest: guest, uid: vmi.UID, end: func(cause error) {
		cancel(cause)
		<-done
	}}
}
