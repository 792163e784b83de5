package infracluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// ReadTimeout is how long a command waits for one cluster to answer.
const ReadTimeout = 30 * time.Second

// Reader lets a command reach infra clusters the way the controllers do, so that the same credentials meet the same
// refusals. It is for one goroutine.
type Reader struct {
	host      string
	connector *Connector
	// silent holds the clusters that gave no answer in time, which are not waited for again.
	silent map[string]bool
}

// NewReader returns a reader that lasts until ctx ends.
func NewReader(ctx context.Context, management *rest.Config, policy Policy) *Reader {
	connector := NewPool(ctx, management, policy).Connector()
	connector.queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	context.AfterFunc(ctx, connector.queue.ShutDown)
	return &Reader{host: management.Host, connector: connector, silent: map[string]bool{}}
}

// Describe names the infra cluster that an object of the namespace reaches.
func (s *Reader) Describe(namespace string, target Target) string {
	if target.SecretRef == nil {
		return "cluster " + s.host
	}
	if namespace = cmp.Or(target.SecretRef.Namespace, namespace); namespace != "" {
		namespace += "/"
	}
	return "Secret " + namespace + target.SecretRef.Name
}

// Read calls use, for an object of the namespace, until everything that it reads has been listed.
func (s *Reader) Read(ctx context.Context, namespace string, target Target, use func(*Access) error) error {
	name, changes := s.Describe(namespace, target), s.connector.queue
	// One key for each target keeps its connection open for the whole reader.
	key := types.NamespacedName{Namespace: cmp.Or(namespace, metav1.NamespaceDefault), Name: name + " " + target.Namespace}
	deadline := time.Now().Add(ReadTimeout)
	for {
		infra, err := s.connector.Connect(ctx, key, target)
		if err == nil {
			err = use(infra)
		}
		if p := problem.As(err); p == nil || p.Reason != infrav1.ReasonConnecting {
			return err
		}
		if s.silent[name] = s.silent[name] || !time.Now().Before(deadline); s.silent[name] {
			return fmt.Errorf("no answer in %s: %s", ReadTimeout, err.Error())
		}
		changes.AddAfter(reconcile.Request{NamespacedName: key}, time.Until(deadline))
		item, stopped := changes.Get()
		if stopped {
			return ctx.Err()
		}
		changes.Done(item)
	}
}
