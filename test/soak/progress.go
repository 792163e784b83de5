package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
)

// complaints collects what is wrong.
type complaints []error

func (c *complaints) add(format string, args ...any) { *c = append(*c, fmt.Errorf(format, args...)) }

// list notes a failure to read, which leaves the list empty.
func list[T any, L interface {
	*T
	client.ObjectList
}](ctx context.Context, c *complaints, from client.Reader, options ...client.ListOption) *T {
	all := L(new(T))
	*c = append(*c, from.List(ctx, all, options...))
	return all
}

// unfinished tells what the users have asked for and do not have yet.
func (s *Soak) unfinished(ctx context.Context) error {
	var c complaints
	for _, t := range s.tenants {
		s.unfinishedMachines(ctx, &c, t)
		s.unfinishedStorage(ctx, &c, t)
	}
	if len(s.outage.stages) > 0 {
		c.add("host %s is down, with %d stages to go", s.outage.host, len(s.outage.stages))
	}
	for _, taken := range s.snapshots {
		if taken.handle == "" {
			c.add("%s is not ready", taken.Name)
		}
	}
	for _, request := range list[infrav1.VolumeRelocationList](ctx, &c, s.lab.Management.Client, client.InNamespace(namespace)).Items {
		c.add("%s has not ended: %s", request.Name, conditions.GetMessage(&request, clusterv1.ReadyCondition))
	}
	return errors.Join(c...)
}

func (s *Soak) unfinishedMachines(ctx context.Context, c *complaints, t *tenant) {
	for name, replicas := range t.replicas {
		machines := list[clusterv1.MachineList](ctx, c, s.lab.Management.Client, client.InNamespace(namespace), lab.InDeployment(name)).Items
		if len(machines) != int(replicas) {
			c.add("%s has %d machines, not %d", name, len(machines), replicas)
		}
		for _, machine := range machines {
			if !conditions.IsTrue(&machine, clusterv1.ReadyCondition) {
				c.add("machine %s is not ready: %s", machine.Name, conditions.GetMessage(&machine, clusterv1.ReadyCondition))
			}
		}
	}
	machines := list[infrav1.KubevirtMachineList](ctx, c, s.lab.Management.Client, client.MatchingLabels{clusterv1.ClusterNameLabel: t.Name}).Items
	if nodes := list[corev1.NodeList](ctx, c, t.client).Items; len(nodes) != len(machines) {
		c.add("%s has %d Nodes for %d machines", t.Name, len(nodes), len(machines))
	}
	for _, machine := range machines {
		if conditions.Has(&machine, infrav1.FencedCondition) {
			c.add("machine %s is being fenced: %s", machine.Name, conditions.GetMessage(&machine, infrav1.FencedCondition))
		}
		if conditions.IsFalse(&machine, infrav1.EvacuatedCondition) {
			c.add("machine %s is being evacuated: %s", machine.Name, conditions.GetMessage(&machine, infrav1.EvacuatedCondition))
		}
	}
}

func (s *Soak) unfinishedStorage(ctx context.Context, c *complaints, t *tenant) {
	bridge, err := t.Bridge(ctx)
	if *c = append(*c, err); !conditions.IsTrue(bridge, clusterv1.ReadyCondition) {
		c.add("the bridge of %s is not ready: %s", t.Name, conditions.GetMessage(bridge, clusterv1.ReadyCondition))
	}
	claims := those(s.claims, func(claim *claim) bool { return claim.tenant == t })
	pods := list[corev1.PodList](ctx, c, t.client, client.HasLabels{"app"}).Items
	for _, claim := range claims {
		runs := slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			return pod.Labels["app"] == claim.name && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
		})
		if !runs || !claim.recorded {
			c.add("%s/%s: its pod runs: %t, it is recorded: %t", t.Name, claim.name, runs, claim.recorded)
		}
	}
	snapshots := those(s.snapshots, func(taken *snapshot) bool { return taken.tenant == t })
	for kind, count := range map[string][2]int{
		"PersistentVolumes":      {len(list[corev1.PersistentVolumeList](ctx, c, t.client).Items), len(claims)},
		"VolumeAttachments":      {len(list[storagev1.VolumeAttachmentList](ctx, c, t.client).Items), len(claims)},
		"VolumeSnapshotContents": {len(list[snapshotv1.VolumeSnapshotContentList](ctx, c, t.client).Items), len(snapshots)},
	} {
		if count[0] != count[1] {
			c.add("%s has %d %s, not %d", t.Name, count[0], kind, count[1])
		}
	}
}
