package controller

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	storagev1client "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const attach, detach = "attach", "detach"

var (
	attachmentsWaiting = prometheus.NewDesc("berth_csi_attachments_waiting",
		"The tenant's VolumeAttachments that have yet to be attached or detached.", []string{"operation"}, nil)
	attachmentWait = prometheus.NewDesc("berth_csi_attachment_longest_wait_seconds",
		"How long the oldest of them has been waiting, or 0.", []string{"operation"}, nil)
)

// attachments tells how long the tenant has waited for its attaches and detaches. It goes by the VolumeAttachments, because the
// calls say nothing between two retries, after a restart, or once the attacher has stopped making them.
type attachments struct {
	source toolscache.ListerWatcher

	mu sync.Mutex
	// listed is nil until this copy leads.
	listed toolscache.InformerSynced
	waits  map[string]pending
}

type pending struct {
	operation string
	since     time.Time
}

func newAttachments(tenant *rest.Config) (*attachments, error) {
	client, err := storagev1client.NewForConfig(tenant)
	if err != nil {
		return nil, err
	}
	return &attachments{
		source: toolscache.NewListWatchFromClient(client.RESTClient(), "volumeattachments", metav1.NamespaceAll, fields.Everything()),
		waits:  map[string]pending{},
	}, nil
}

// follow watches the tenant until ctx ends.
func (a *attachments) follow(ctx context.Context) {
	_, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: a.source, ObjectType: &storagev1.VolumeAttachment{}, Transform: trimAttachment,
		Handler: toolscache.ResourceEventHandlerFuncs{AddFunc: a.note, UpdateFunc: func(_, item any) { a.note(item) }, DeleteFunc: a.forget},
	})
	a.mu.Lock()
	a.listed = informer.HasSynced
	a.mu.Unlock()
	informer.RunWithContext(ctx)
}

func trimAttachment(item any) (any, error) {
	if obj, ok := item.(*storagev1.VolumeAttachment); ok {
		obj.ManagedFields, obj.Labels, obj.Annotations, obj.Spec.Source, obj.Status.AttachmentMetadata = nil, nil, nil, storagev1.VolumeAttachmentSource{}, nil
	}
	return item, nil
}

func (a *attachments) note(item any) {
	obj := item.(*storagev1.VolumeAttachment)
	a.mu.Lock()
	defer a.mu.Unlock()
	_, waiting := a.waits[obj.Name]
	switch {
	case obj.Spec.Attacher != infrav1.CSIDriverName:
		delete(a.waits, obj.Name)
	case obj.DeletionTimestamp != nil:
		a.waits[obj.Name] = pending{detach, obj.DeletionTimestamp.Time}
	case !obj.Status.Attached:
		a.waits[obj.Name] = pending{attach, obj.CreationTimestamp.Time}
	case obj.Status.AttachError == nil:
		delete(a.waits, obj.Name)
	case !waiting:
		// The attacher found the disk missing, and fails to bring it back. The error has only the time of its last attempt.
		a.waits[obj.Name] = pending{attach, time.Now()}
	}
}

func (a *attachments) forget(item any) {
	name, _ := toolscache.DeletionHandlingMetaNamespaceKeyFunc(item) // Every object has a name.
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.waits, name)
}

func (*attachments) Describe(out chan<- *prometheus.Desc) {
	out <- attachmentsWaiting
	out <- attachmentWait
}

// Collect reports nothing until the tenant has been listed, as zero would say that nothing waits.
func (a *attachments) Collect(out chan<- prometheus.Metric) {
	a.mu.Lock()
	listed := a.listed
	a.mu.Unlock()
	// Not under the lock, which the informer takes while it holds its own.
	if listed == nil || !listed() {
		return
	}
	for _, operation := range []string{attach, detach} {
		count, longest := a.tally(operation)
		out <- prometheus.MustNewConstMetric(attachmentsWaiting, prometheus.GaugeValue, float64(count), operation)
		out <- prometheus.MustNewConstMetric(attachmentWait, prometheus.GaugeValue, longest.Seconds(), operation)
	}
}

func (a *attachments) tally(operation string) (count int, longest time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, wait := range a.waits {
		if wait.operation == operation {
			count, longest = count+1, max(longest, time.Since(wait.since))
		}
	}
	return count, longest
}
