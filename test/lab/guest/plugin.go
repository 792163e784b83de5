package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	ctrl "sigs.k8s.io/controller-runtime"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	plugin "github.com/capi-berth/berth/csi-bridge/node"
	"github.com/capi-berth/berth/internal/record"
)

// nodeIDAnnotation is where the attacher looks for a node's ID once its CSINode is gone.
const nodeIDAnnotation = "csi.volume.kubernetes.io/nodeid"

func isNodePlugin(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Name == deploy.NodeName
}

// registerPlugin does what kubelet does with the node plugin's answer to NodeGetInfo. Like the plugin, it waits for the
// Node's record, and registers anew when that changes.
func (k *kubelet) registerPlugin(ctx context.Context, node *corev1.Node) error {
	self, err := record.ReadNode(node)
	if self == nil || *self == k.registered {
		return err
	}
	info, err := plugin.NewService(plugin.Host{MaxVolumes: plugin.DefaultMaxVolumes}, *self).NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	if err != nil {
		return err
	}
	if err := k.labelNode(ctx, node, info); err != nil {
		return err
	}
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	// An entry is immutable, so kubelet removes it as a plugin goes and adds it as one comes.
	for _, drivers := range [][]storagev1.CSINodeDriver{nil, {{
		Name:         infrav1.CSIDriverName,
		NodeID:       info.NodeId,
		TopologyKeys: slices.Sorted(maps.Keys(info.AccessibleTopology.Segments)),
		Allocatable:  &storagev1.VolumeNodeResources{Count: new(int32(info.MaxVolumesPerNode))},
	}}} {
		_, err := ctrl.CreateOrUpdate(ctx, k.tenant.Client, csiNode, func() error {
			csiNode.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
			csiNode.Spec.Drivers = drivers
			return nil
		})
		if err != nil {
			return err
		}
	}
	if k.registered.VM == "" {
		k.watch(ctx, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, fields.Everything()) // For their growth.
	}
	k.registered = *self
	return nil
}

func (k *kubelet) labelNode(ctx context.Context, node *corev1.Node, info *csi.NodeGetInfoResponse) error {
	for key, value := range info.AccessibleTopology.Segments {
		if has, found := node.Labels[key]; found && has != value {
			return fmt.Errorf("the node plugin reports %s=%s, which collides with the Node's %s", key, value, has)
		}
		node.Labels[key] = value
	}
	ids, err := json.Marshal(map[string]string{infrav1.CSIDriverName: info.NodeId})
	if err != nil {
		return err
	}
	node.Annotations[nodeIDAnnotation] = string(ids)
	return k.tenant.Client.Update(ctx, node)
}
