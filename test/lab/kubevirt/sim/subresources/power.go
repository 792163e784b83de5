package subresources

import (
	"context"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

// power is a VM that is asked to start, stop or restart. Its VMI may be nil.
type power struct {
	vm       *kubevirtv1.VirtualMachine
	vmi      *kubevirtv1.VirtualMachineInstance
	strategy kubevirtv1.VirtualMachineRunStrategy
}

// powerAction stores what decide changes: the VM's run strategy or its queue of requests.
func (a *API) powerAction(decide func(power) error) action {
	return func(ctx context.Context, key client.ObjectKey, body io.Reader) error {
		var options struct {
			DryRun []string `json:"dryRun"`
		}
		if err := decode(body, &options); err != nil {
			return err
		}
		// KubeVirt's patch tests only the field that it changes, so other writes do not make it fail.
		raced := func(err error) bool { return errors.Is(err, errRaced) }
		return retry.OnError(retry.DefaultRetry, raced, func() error { return a.switchPower(ctx, key, options.DryRun, decide) })
	}
}

var errRaced = errors.New("the VM changed meanwhile")

func (a *API) switchPower(ctx context.Context, key client.ObjectKey, dryRun []string, decide func(power) error) (err error) {
	p := power{vm: &kubevirtv1.VirtualMachine{}}
	if err := a.Client.Get(ctx, key, p.vm); err != nil {
		return err
	}
	if p.vmi, err = loop.Find[kubevirtv1.VirtualMachineInstance](ctx, a.Client, key.Namespace, key.Name); err != nil {
		return err
	}
	if p.strategy, err = p.vm.RunStrategy(); err != nil {
		return err
	}
	before := p.vm.DeepCopy()
	if err := decide(p); err != nil {
		return err
	}
	if equality.Semantic.DeepEqual(before.Spec, p.vm.Spec) {
		err = loop.SaveStatus(ctx, a.writer(dryRun), before, p.vm)
	} else {
		err = loop.Save(ctx, a.writer(dryRun), before, p.vm)
	}
	if apierrors.IsConflict(err) {
		return errRaced
	}
	return err
}

func (p power) alive() bool { return p.vmi != nil && !p.vmi.IsFinal() }

func (p power) refuse(format string, args ...any) error {
	return conflict(vmKind, p.vm.Name, format, args...)
}

func (p power) setRunning(running bool) {
	switch {
	case p.vm.Spec.Running != nil:
		p.vm.Spec.Running = &running
	case running:
		p.vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyAlways)
	default:
		p.vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyHalted)
	}
}

// request queues a stop of the VMI, if there is one, and then a start if asked. Only a bare stop replaces other requests.
func (p power) request(start bool) error {
	requests := &p.vm.Status.StateChangeRequests
	if start && len(*requests) > 0 {
		return errors.New("unable to complete request: stop/start already underway")
	}
	*requests = nil
	if p.vmi != nil {
		*requests = append(*requests, kubevirtv1.VirtualMachineStateChangeRequest{Action: kubevirtv1.StopRequest, UID: &p.vmi.UID})
	}
	if start {
		*requests = append(*requests, kubevirtv1.VirtualMachineStateChangeRequest{Action: kubevirtv1.StartRequest})
	}
	return nil
}

func start(p power) error {
	switch {
	case p.alive():
		return p.refuse("VM is already running")
	case p.strategy == kubevirtv1.RunStrategyHalted:
		p.setRunning(true)
		return nil
	case p.strategy == kubevirtv1.RunStrategyAlways || p.strategy == kubevirtv1.RunStrategyOnce:
		return p.refuse("%s does not support manual start requests", p.strategy)
	case p.strategy == kubevirtv1.RunStrategyRerunOnFailure && p.vmi != nil && p.vmi.Status.Phase == kubevirtv1.Failed:
		return p.refuse("%s does not support starting VM from failed state", p.strategy)
	}
	return p.request(true)
}

func stop(p power) error {
	switch {
	case p.strategy == kubevirtv1.RunStrategyAlways || p.strategy == kubevirtv1.RunStrategyOnce:
		p.setRunning(false)
		return nil
	case !p.alive():
		return p.refuse("VM is not running")
	case p.strategy == kubevirtv1.RunStrategyHalted:
		return p.refuse("%s only supports manual stop requests with a shorter graceperiod", p.strategy)
	}
	return p.request(false)
}

func restart(p power) error {
	switch {
	case p.strategy == kubevirtv1.RunStrategyHalted || p.strategy == kubevirtv1.RunStrategyOnce:
		return p.refuse("RunStrategy %s does not support manual restart requests", p.strategy)
	case p.vmi == nil:
		return p.refuse("VM is not running: %s", kubevirtv1.RunStrategyHalted)
	}
	return p.request(true)
}
