package real

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

const controlPlaneRole = "node-role.kubernetes.io/control-plane"

// nodeObjects are two hosts in one zone, and a node for KubeVirt's and CDI's controllers. Those run once each, so a
// drain must not take them away.
func nodeObjects() []*corev1.Node {
	host := func(n int) *corev1.Node {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: hosts.Name(hosts.ZoneA, n), Labels: map[string]string{
				hosts.Label: "true", corev1.LabelTopologyRegion: hosts.Region, corev1.LabelTopologyZone: hosts.ZoneA,
			}},
			// Launchers ask for some, and the lab's kubelet does not measure the machine's disk.
			Status: corev1.NodeStatus{Capacity: corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse("100Gi")}},
		}
	}
	return []*corev1.Node{host(1), host(2), {
		ObjectMeta: metav1.ObjectMeta{Name: "control-plane", Labels: map[string]string{controlPlaneRole: ""}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: controlPlaneRole, Effect: corev1.TaintEffectNoSchedule}}},
	}}
}

func (p *Platform) startNodes(ctx context.Context, archives []string) error {
	devices := []string{"net/tun"}
	if p.options.KVM {
		devices = append(devices, "kvm")
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for i, obj := range nodeObjects() {
		group.Go(func() error {
			// Made beforehand, as kubelet may not give itself a role.
			if err := p.client.Create(ctx, obj); err != nil {
				return err
			}
			node, err := kubelet.Start(ctx, p.supervisor, kubelet.Options{
				Name: obj.Name, Server: p.server, Images: archives, Uplink: uplink(byte(i + 1)), Devices: devices,
			})
			if err != nil {
				return err
			}
			mu.Lock()
			p.nodes[node.Name] = node
			mu.Unlock()
			return nameByDigest(ctx, node, kubevirt.SmallGuestImage)
		})
	}
	return group.Wait()
}

// nameByDigest gives an imported image the second name that a pull would. A migration's target asks for it by that.
func nameByDigest(ctx context.Context, node *kubelet.Node, image string) error {
	table, err := node.Run(ctx, "ctr", "--namespace=k8s.io", "images", "list", "name=="+image)
	if err != nil {
		return err
	}
	for field := range strings.FieldsSeq(table) {
		if strings.HasPrefix(field, "sha256:") {
			repository, _, _ := strings.Cut(image, ":")
			_, err := node.Run(ctx, "ctr", "--namespace=k8s.io", "images", "tag", image, repository+"@"+field)
			return err
		}
	}
	return fmt.Errorf("node %s does not have %s", node.Name, image)
}
