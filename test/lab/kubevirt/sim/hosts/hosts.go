// Package hosts imitates the infra cluster's Nodes and their kubelets.
package hosts

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

// Where the hosts are.
const (
	Region = "region-1"
	ZoneA  = "zone-a"
	ZoneB  = "zone-b"
	ZoneC  = "zone-c"
)

// Label marks the Nodes that the simulator runs. Pods on other Nodes are left alone.
const Label = "lab.berth.cluster.x-k8s.io/host"

// Labels of the kinds that storage drivers and operators give hosts.
const (
	// ZoneIDKey has a second name for each zone, as on AWS.
	ZoneIDKey = "topology.example.com/zone-id"
	// AdapterKey is "fc" on the hosts of zone b and on the first host of zone c. Despite its ending, it names no place.
	AdapterKey = "csi.hpe.com/zone"
	// RackKey has a value of its own on each host.
	RackKey = "topology.rbd.csi.ceph.com/rack"
)

// heartbeat is a real kubelet's.
const heartbeat = 10 * time.Second

// Zones lists the region's zones.
func Zones() []string { return []string{ZoneA, ZoneB, ZoneC} }

// Name returns the name of a zone's nth host, counting from 1.
func Name(zone string, n int) string { return fmt.Sprintf("host-%s-%d", zone, n) }

// Install registers the hosts as Ready Nodes.
func Install(ctx context.Context, c client.Client, perZone int) error {
	for _, zone := range Zones() {
		for n := 1; n <= perZone; n++ {
			host := node(Name(zone, n), zone)
			host.Labels[ZoneIDKey], host.Labels[RackKey] = "id-of-"+zone, fmt.Sprintf("%s-rack-%d", zone, n)
			if zone == ZoneB || zone == ZoneC && n == 1 {
				host.Labels[AdapterKey] = "fc"
			}
			if err := register(ctx, c, host); err != nil {
				return fmt.Errorf("registering host %s: %w", Name(zone, n), err)
			}
		}
	}
	return nil
}

func register(ctx context.Context, c client.Client, host *corev1.Node) error {
	taints, err := json.Marshal(host.Spec.Taints)
	if err == nil {
		err = loop.Create(ctx, c, host)
	}
	if err != nil {
		return err
	}
	// Admission taints every new Node as not ready, and the controller that lifts the taint may not be running.
	return c.Patch(ctx, host, client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"spec":{"taints":%s}}`, taints)))
}

// node has no address, so that the API server has nothing to dial for logs or exec.
func node(name, zone string) *corev1.Node {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("128"),
		corev1.ResourceMemory:           resource.MustParse("1Ti"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"),
		corev1.ResourcePods:             resource.MustParse("250"),
	}
	now := metav1.Now()
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			Label:                      "true",
			kubevirtv1.NodeSchedulable: "true",
			corev1.LabelHostname:       name,
			corev1.LabelOSStable:       "linux",
			corev1.LabelArchStable:     "amd64",
			corev1.LabelTopologyRegion: Region,
			corev1.LabelTopologyZone:   zone,
		}},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity,
			NodeInfo:    corev1.NodeSystemInfo{OperatingSystem: "linux", Architecture: "amd64", BootID: string(uuid.NewUUID())},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
				LastHeartbeatTime: now, LastTransitionTime: now,
			}},
		},
	}
}

// List returns the hosts.
func List(ctx context.Context, c client.Reader) ([]corev1.Node, error) {
	var nodes corev1.NodeList
	err := c.List(ctx, &nodes, client.HasLabels{Label})
	return nodes.Items, err
}

// keepAlive renews the hosts' Leases, which is all that the node lifecycle controller needs to leave them Ready.
func keepAlive(ctx context.Context, c client.Client) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := renewLeases(ctx, c); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot renew the hosts' leases")
		}
	}, heartbeat)
}

func renewLeases(ctx context.Context, c client.Client) error {
	nodes, err := List(ctx, c)
	if err != nil {
		return err
	}
	for _, host := range nodes {
		if down(&host) {
			continue
		}
		// virt-handler's own comes only every minute or two.
		if err := annotate(ctx, c, host.Name, kubevirtv1.VirtHandlerHeartbeat, strconv.Quote(time.Now().UTC().Format(time.RFC3339))); client.IgnoreNotFound(err) != nil {
			return err
		}
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: host.Name},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &host.Name, RenewTime: new(metav1.NowMicro())},
		}
		err := c.Patch(ctx, lease, client.Merge)
		if err != nil && client.IgnoreNotFound(err) == nil {
			err = c.Create(ctx, lease)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
