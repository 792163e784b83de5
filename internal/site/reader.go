package site

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// ReadTimeout is how long a command waits for one cluster to answer.
const ReadTimeout = 30 * time.Second

// Reader lets a command reach sites the way the controllers do, so that the same credentials meet the same refusals. It is
// for one goroutine.
type Reader struct {
	host      string
	connector *infracluster.Connector
	changes   workqueue.TypedRateLimitingInterface[reconcile.Request]
	// silent holds the clusters that gave no answer in time, which are not waited for again.
	silent map[string]bool
}

// NewReader returns a reader that lasts until ctx ends.
func NewReader(ctx context.Context, management *rest.Config, policy infracluster.Policy) *Reader {
	r := &Reader{
		host: management.Host, connector: infracluster.NewPool(ctx, management, policy, 0).Connector(), silent: map[string]bool{},
		changes: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]()),
	}
	_ = r.connector.Start(ctx, r.changes) // It only keeps the queue.
	context.AfterFunc(ctx, r.changes.ShutDown)
	return r
}

// Describe names a site's infra cluster.
func (r *Reader) Describe(s Site) string {
	if s.SecretRef == nil {
		return "cluster " + r.host
	}
	return "Secret " + strings.TrimPrefix(s.Credential(), "/")
}

// Read calls use until everything that it reads has been listed.
func (r *Reader) Read(ctx context.Context, s Site, use func(*infracluster.Access) error) error {
	name, deadline := r.Describe(s), time.Now().Add(ReadTimeout)
	// One key for each site keeps its connection open for as long as the reader lasts.
	key := types.NamespacedName{Namespace: cmp.Or(s.Object.GetNamespace(), metav1.NamespaceDefault), Name: name + " " + s.Namespace}
	for {
		infra, err := s.ConnectFor(ctx, r.connector, key)
		if err == nil {
			err = use(infra)
		}
		if p := problem.As(err); p == nil || p.Reason != infrav1.ReasonConnecting {
			return err
		}
		if r.silent[name] = r.silent[name] || !time.Now().Before(deadline); r.silent[name] {
			return fmt.Errorf("no answer in %s: %s", ReadTimeout, err.Error())
		}
		r.changes.AddAfter(reconcile.Request{NamespacedName: key}, time.Until(deadline))
		item, stopped := r.changes.Get()
		if stopped {
			return ctx.Err()
		}
		r.changes.Done(item)
	}
}
