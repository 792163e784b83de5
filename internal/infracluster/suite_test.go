package infracluster_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/testenv"
)

// server has no KubeVirt.
var server *testenv.Server

func TestMain(m *testing.M) {
	SetDefaultEventuallyTimeout(time.Minute)
	var err error
	if server, err = testenv.Start(); err == nil {
		m.Run()
		err = server.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func haveReason(reason string, words ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{Not(BeNil()), HaveField("Reason", reason)}
	for _, word := range words {
		matchers = append(matchers, HaveField("Message", ContainSubstring(word)))
	}
	return WithTransform(problem.As, And(matchers...))
}

type fixture struct {
	*WithT
	t         *testing.T
	namespace string
	connector *infracluster.Connector
	queue     workqueue.TypedRateLimitingInterface[reconcile.Request]
	// watches counts the pool's open watches of the management cluster.
	watches atomic.Int32
}

func setup(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{WithT: NewWithT(t), t: t, namespace: server.Namespace(t)}
	config := rest.CopyConfig(server.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchCounter{next, &f.watches} })
	f.connector = infracluster.NewPool(t.Context(), config, infracluster.Policy{}, 0).Connector()
	f.queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	t.Cleanup(f.queue.ShutDown)
	f.Expect(f.connector.Start(t.Context(), f.queue)).To(Succeed())
	return f
}

type watchCounter struct {
	next http.RoundTripper
	open *atomic.Int32
}

func (w watchCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(req)
	if err == nil && response.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
		w.open.Add(1)
		context.AfterFunc(req.Context(), func() { w.open.Add(-1) })
	}
	return response, err
}

func (f *fixture) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: f.namespace, Name: name}
}

// reconcile is one pass of a user that reads one Service.
func (f *fixture) reconcile(user, service string, target infracluster.Target) error {
	infra, err := connect(f.t.Context(), f.connector, f.key(user), target)
	if err == nil {
		_, err = infracluster.Of[*corev1.Service](infra).Get(f.t.Context(), service)
	}
	return err
}

// woken empties the queue.
func (f *fixture) woken() []string {
	var users []string
	for f.queue.Len() > 0 {
		req, _ := f.queue.Get()
		f.queue.Done(req)
		users = append(users, req.Name)
	}
	return users
}

// until plays a controller: after the first pass, the user reads again only when it is woken.
func (f *fixture) until(target infracluster.Target, outcome types.GomegaMatcher) {
	f.t.Helper()
	err := f.reconcile("user", "s", target)
	f.Eventually(func() error {
		if len(f.woken()) > 0 {
			err = f.reconcile("user", "s", target)
		}
		return err
	}).Should(outcome)
}

func (f *fixture) service(name string) {
	server.Create(f.t, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 1}}},
	})
}

// credential creates or replaces the Secret, and returns the target that uses it.
func (f *fixture) credential(kubeconfig []byte) infracluster.Target {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "infra"},
		Data:       map[string][]byte{"kubeconfig": kubeconfig, "namespace": []byte(f.namespace + "\n")},
	}
	if err := server.Client.Create(f.t.Context(), secret); err != nil {
		f.Expect(server.Client.Update(f.t.Context(), secret)).To(Succeed())
	}
	return infracluster.Target{SecretRef: &corev1.ObjectReference{Name: secret.Name}}
}

func beAbsent() types.GomegaMatcher { return MatchError(apierrors.IsNotFound, "NotFound") }

func connect(ctx context.Context, connector *infracluster.Connector, user client.ObjectKey, target infracluster.Target) (*infracluster.Access, error) {
	session := connector.Begin(user)
	defer session.End()
	return session.Connect(ctx, target)
}
