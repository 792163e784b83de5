package soak

import (
	"context"
	"errors"
	"strings"
	"time"

	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// outagePace is the least time between the stages of a host's failure.
const outagePace = 3 * time.Second

// errNotYet has a stage tried again.
var errNotYet = errors.New("not yet")

type stage func(ctx context.Context, host string) error

// outage is what is left of one host's failure, and of what its operator does about it.
type outage struct {
	host   string
	stages []stage
	next   time.Time
}

var fenceHost = step{"cut a host off, delete its Pods by force, and fence it", 1, func(s *Soak, ctx context.Context) (string, error) {
	sim := s.infraCluster.Simulator()
	return s.failHost(ctx, sim.CutOffHost, s.markSilent, s.forceDelete, sim.PowerOffHost, s.outOfService(true), sim.RebootHost, s.outOfService(false))
}}

var hostFaults = []step{
	fenceHost,
	{"cut a host off for a while", 1, func(s *Soak, ctx context.Context) (string, error) {
		return s.failHost(ctx, s.infraCluster.Simulator().CutOffHost, s.markSilent, s.infraCluster.Simulator().ReconnectHost)
	}},
	{"reboot a host", 1, func(s *Soak, ctx context.Context) (string, error) {
		return s.failHost(ctx, s.infraCluster.Simulator().PowerOffHost, s.markSilent, s.infraCluster.Simulator().RebootHost)
	}},
}

// failHost fails one host at a time, which leaves each zone the other.
func (s *Soak) failHost(ctx context.Context, stages ...stage) (string, error) {
	vmi, err := s.pickInstance(ctx)
	if vmi == nil || len(s.outage.stages) > 0 {
		return "", err
	}
	s.outage = outage{host: vmi.Status.NodeName, stages: stages}
	return s.outage.host, s.followOutage(ctx)
}

func (s *Soak) followOutage(ctx context.Context) error {
	o := &s.outage
	if len(o.stages) == 0 || time.Now().Before(o.next) {
		return nil
	}
	err := o.stages[0](ctx, o.host)
	if errors.Is(err, errNotYet) {
		return nil
	}
	o.stages, o.next = o.stages[1:], time.Now().Add(outagePace)
	return err
}

func (s *Soak) markSilent(ctx context.Context, host string) error {
	return hosts.MarkSilent(ctx, s.infraCluster.Client, host)
}

func (s *Soak) outOfService(tainted bool) stage {
	return func(ctx context.Context, host string) error {
		return s.infraCluster.SetOutOfService(ctx, host, tainted)
	}
}

// forceDelete waits until Berth has told of the host. Before that, KubeVirt would start second writers by itself.
func (s *Soak) forceDelete(ctx context.Context, host string) error {
	var c complaints
	for _, vmi := range list[kubevirtv1.VirtualMachineInstanceList](ctx, &c, s.infraCluster.Client, inInfra, client.MatchingLabels{kubevirtv1.NodeNameLabel: host}).Items {
		var vm kubevirtv1.VirtualMachine
		err := s.infraCluster.Client.Get(ctx, client.ObjectKeyFromObject(&vmi), &vm)
		if err == nil && !vmi.IsFinal() && !strings.Contains(vm.Annotations[infrav1.GuestsAnnotation], infrav1.ReasonHostNotReady) {
			return errNotYet
		}
		c = append(c, client.IgnoreNotFound(err))
	}
	return errors.Join(append(c, s.infraCluster.ForceDeletePods(ctx, infraNamespace, host))...)
}
