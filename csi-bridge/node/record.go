package node

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"

	"github.com/capi-berth/berth/internal/record"
)

// awaitRecord watches the plugin's Node until it has a record other than the known one. A record that is removed or
// garbled changes nothing: the VM is still the same.
func (p Plugin) awaitRecord(ctx context.Context, known record.Node) (record.Node, error) {
	ownNode := fields.OneTermEqualSelector("metadata.name", p.NodeName).String()
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = ownNode
			return p.Nodes.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = ownNode
			return p.Nodes.Watch(ctx, options)
		},
	}
	latest := known
	_, err := watchtools.UntilWithSync(ctx, source, &metav1.PartialObjectMetadata{}, nil, func(event watch.Event) (bool, error) {
		node, ok := event.Object.(metav1.Object)
		if !ok || event.Type == watch.Deleted {
			return false, nil
		}
		found, err := record.ReadNode(node)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Ignoring the Node's annotation until it is corrected")
		} else if found != nil {
			latest = *found
		}
		return latest != known, nil
	})
	return latest, err
}
