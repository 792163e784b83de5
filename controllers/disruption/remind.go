package disruption

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	reminderInterval = 30 * time.Second
	// kubevirtExpectation is how long virt-controller ignores a VMI while it expects to see a Pod go.
	kubevirtExpectation = 5 * time.Minute
	// remindedVMIs bounds the memory of VMIs that have gone since.
	remindedVMIs = 1024
)

// remindKubeVirt wakes virt-controller for a fenced guest's VMI that it does not let go, and that keeps the VM from starting.
// It misses the end of an attachment Pod whose launcher went first, and then looks again only when the VMI changes.
func (p *pass) remindKubeVirt(ctx context.Context) error {
	vmi := p.guests.VMI
	if guest := p.guests.Of(vmi); guest == nil || !guest.Fenced() || !vmi.IsFinal() || vmi.DeletionTimestamp == nil {
		return nil
	}
	last := vmi.DeletionTimestamp.Time
	if reminded, found := p.reminded.Get(vmi.UID); found {
		last = reminded.(time.Time)
	}
	if last.Sub(vmi.DeletionTimestamp.Time) > kubevirtExpectation+reminderInterval || p.report.Before(last.Add(reminderInterval)) {
		return nil
	}
	// Berth may not patch a VMI. This adds a finalizer, which the garbage collector takes off again.
	err := p.infra.Client().Delete(ctx, vmi, client.Preconditions{UID: &vmi.UID}, client.PropagationPolicy(metav1.DeletePropagationForeground))
	if err != nil {
		return client.IgnoreNotFound(fmt.Errorf("reminding KubeVirt of VirtualMachineInstance %s: %w", vmi.Name, err))
	}
	p.reminded.Add(vmi.UID, p.Clock.Now())
	p.report.RevisitIn(reminderInterval)
	return nil
}
