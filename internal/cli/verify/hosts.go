package verify

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

type hosts struct{ topology.Hosts }

func (t *trial) readHosts(ctx context.Context) (found hosts, err error) {
	err = t.await(ctx, func(infra *infracluster.Access) (err error) {
		found.Hosts, err = vms.ReadHosts(ctx, infra, t.of.Keys)
		return err
	})
	return found, err
}

// open returns the hosts of a place that take a new VM now.
func (h hosts) open(place topology.Place) []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(h.Nodes), func(host *corev1.Node) bool {
		return host.Spec.Unschedulable || host.Labels[kubevirtv1.NodeSchedulable] != "true" || !topology.Within(h.Place(host), place)
	})
}

// places returns those of the allowed places that have an open host. The one with the most comes first, as a migration
// needs two. With none allowed, no place is needed.
func (h hosts) places(allowed topology.Places) (topology.Places, error) {
	found := slices.DeleteFunc(slices.Clone(allowed), func(p topology.Place) bool { return len(h.open(p)) == 0 })
	const takesVMs = "is uncordoned and has the label " + kubevirtv1.NodeSchedulable + "=true"
	switch {
	case len(allowed) > 0 && len(found) == 0:
		return nil, final("no host in " + allowed.String() + " " + takesVMs)
	case len(h.open(topology.Place{})) == 0:
		return nil, final("no host " + takesVMs)
	}
	slices.SortStableFunc(found, func(a, b topology.Place) int { return len(h.open(b)) - len(h.open(a)) })
	return found, nil
}

// selector returns the labels by which the hosts of a place are found.
func (h hosts) selector(place topology.Place) map[string]string {
	if open := h.open(place); len(open) > 0 {
		return h.Selector(open[0], place)
	}
	return topology.LabelsOf(place)
}
