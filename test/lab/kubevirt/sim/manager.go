package sim

import (
	"context"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// NewManager returns a manager for simulated controllers, and their recorder. It logs where the context says.
func NewManager(ctx context.Context, config *rest.Config) (manager.Manager, record.EventRecorder, error) {
	options := controlplane.InProcess()
	options.Logger = logr.FromContextOrDiscard(ctx)
	options.Cache.DefaultTransform = cache.TransformStripManagedFields()
	options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, nil, err
	}
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	// The real components still write core Events, whose fields differ from those of the manager's recorder.
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: clientset.CoreV1().Events("")})
	return mgr, events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "simulator"}), nil
}
