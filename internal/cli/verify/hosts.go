package verify

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// hosts are those that take a new VM now.
type hosts struct {
	open vms.Hosts
	keys topology.Keys
}

func (t *trial) readHosts(ctx context.Context) (found hosts, err error) {
	err = t.await(ctx, func(infra *infracluster.Access) error {
		all, err := vms.ReadHosts(ctx, infra)
		found = hosts{keys: t.of.Keys, open: slices.DeleteFunc(all, func(host *corev1.Node) bool {
			return host.Spec.Unschedulable || host.Labels[kubevirtv1.NodeSchedulable] != "true"
		})}
		return err
	})
	return found, err
}

// zones returns those of the allowed zones that have a host. The one with the most comes first, as a migration needs two.
// With none allowed, no zone is needed.
func (h hosts) zones(allowed []string) ([]string, error) {
	count := map[string]int{}
	for _, host := range h.open {
		if _, zone := h.keys.Host(host.Labels); slices.Contains(allowed, zone) {
			count[zone]++
		}
	}
	const takesVMs = "is uncordoned and has the label " + kubevirtv1.NodeSchedulable + "=true"
	switch {
	case len(allowed) > 0 && len(count) == 0:
		return nil, final("no host in " + strings.Join(allowed, " or ") + " " + takesVMs)
	case len(h.open) == 0:
		return nil, final("no host " + takesVMs)
	}
	return slices.SortedFunc(maps.Keys(count), func(a, b string) int { return cmp.Or(count[b]-count[a], cmp.Compare(a, b)) }), nil
}

// selector returns the label by which the hosts of a zone are found, which need not have the standard key.
func (h hosts) selector(zone string) map[string]string {
	for _, host := range h.open {
		if _, in := h.keys.Host(host.Labels); in != zone {
			continue
		}
		for _, key := range append([]string{corev1.LabelTopologyZone}, slices.Sorted(maps.Keys(host.Labels))...) {
			if label := (map[string]string{key: host.Labels[key]}); h.keys.Knows(key) && label[key] == zone {
				return label
			}
		}
	}
	return nil
}
