package cloudprovider_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider"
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
	connector *cloudprovider.Connector
	queue     workqueue.TypedRateLimitingInterface[reconcile.Request]
	// watches counts the pool's open watches of the management cluster.
	watches atomic.Int32
}

func setup(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{WithT: NewWithT(t), t: t, namespace: server.Namespace(t)}
	config := rest.CopyConfig(server.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchCounter{next, &f.watches} })
	f.connector = cloudprovider.NewPool(t.Context(), config, cloudprovider.Policy{}).Connector()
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
func (f *fixture) reconcile(user, service string, target cloudprovider.Target) error {
	infra, err := f.connector.Connect(f.t.Context(), f.key(user), target)
	if err == nil {
		_, err = infra.Services().Get(f.t.Context(), service)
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
func (f *fixture) until(target cloudprovider.Target, outcome types.GomegaMatcher) {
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
func (f *fixture) credential(kubeconfig []byte) cloudprovider.Target {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "infra"},
		Data:       map[string][]byte{"kubeconfig": kubeconfig, "namespace": []byte(f.namespace + "\n")},
	}
	if err := server.Client.Create(f.t.Context(), secret); err != nil {
		f.Expect(server.Client.Update(f.t.Context(), secret)).To(Succeed())
	}
	return cloudprovider.Target{SecretRef: &corev1.ObjectReference{Name: secret.Name}}
}

var beAbsent = MatchError(apierrors.IsNotFound, "NotFound")

func TestOnlyThoseWhoReadAnObjectAreWokenByIt(t *testing.T) {
	f := setup(t)
	f.until(cloudprovider.Target{}, beAbsent)
	f.Expect(f.reconcile("other", "later", cloudprovider.Target{})).To(beAbsent)
	f.Expect(f.reconcile("fickle", "s", cloudprovider.Target{})).To(beAbsent)
	f.Expect(f.reconcile("fickle", "never", cloudprovider.Target{})).To(beAbsent)

	f.service("s")
	f.service("later")
	var woken []string
	f.Eventually(func() []string {
		woken = append(woken, f.woken()...)
		return woken
	}).Should(ContainElements("user", "other"))
	f.Expect(woken).NotTo(ContainElement("fickle"))
}

func TestUsersShareAWatchThatEndsWithTheLastOfThem(t *testing.T) {
	f := setup(t)
	f.until(cloudprovider.Target{}, beAbsent)
	for range 3 {
		f.Expect(f.reconcile("other", "s", cloudprovider.Target{})).To(beAbsent)
	}
	f.Eventually(f.watches.Load).Should(BeEquivalentTo(1))

	f.connector.Release(f.key("user"))
	f.service("s")
	f.Eventually(f.woken).Should(ContainElement("other"))
	f.connector.Release(f.key("other"))
	f.Eventually(f.watches.Load).Should(BeZero())
}

func TestACredentialIsFollowedFromMissingToDeniedToWorking(t *testing.T) {
	f := setup(t)
	f.service("s")
	target := cloudprovider.Target{SecretRef: &corev1.ObjectReference{Name: "infra"}}
	f.until(target, haveReason(infrav1.ReasonCredentialMissing, f.namespace+"/infra"))

	user := server.User(t)
	f.credential(user.Kubeconfig)
	f.until(target, And(haveReason(infrav1.ReasonPermissionDenied, "list and watch services"), MatchError(cloudprovider.IsUnreadable, "unreadable")))

	f.Expect(server.Client.Update(t.Context(), &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: user.Name},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"list", "watch"}}},
	})).To(Succeed())
	f.until(target, Succeed())
}

func kubeconfigFor(g Gomega, address string, user clientcmdapi.AuthInfo) []byte {
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "c",
		Contexts:       map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"c": {Server: "https://" + address}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"c": &user},
	})
	g.Expect(err).NotTo(HaveOccurred())
	return kubeconfig
}

func TestAClusterThatHangsOrFailsIsNeverEmpty(t *testing.T) {
	f := setup(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { listener.Close() })
	target := f.credential(kubeconfigFor(f, listener.Addr().String(), clientcmdapi.AuthInfo{Token: "t"}))

	// The listener accepts nothing, so the handshake times out.
	f.until(target, And(haveReason(infrav1.ReasonUnreachable, listener.Addr().String()), Not(beAbsent)))
	f.credential(server.Kubeconfig)
	f.until(target, beAbsent)
}

func TestAKindThatIsNotInstalledIsNotAnAbsentObject(t *testing.T) {
	f := setup(t)
	conn, err := cloudprovider.Open(t.Context(), server.Config, f.namespace)
	f.Expect(err).NotTo(HaveOccurred())
	err = conn.Await(t.Context(), func(infra *cloudprovider.Infra) (bool, error) {
		_, err := infra.VMs().Confirm(t.Context(), "vm")
		return err == nil, err
	})
	f.Expect(err).To(And(haveReason(infrav1.ReasonKindNotInstalled, "virtualmachines.kubevirt.io"), Not(beAbsent)))
}

func TestAwaitEndsWithTheChangeOrWithItsContext(t *testing.T) {
	f := setup(t)
	conn, err := cloudprovider.Open(t.Context(), server.Config, f.namespace)
	f.Expect(err).NotTo(HaveOccurred())
	created := false
	f.Expect(conn.Await(t.Context(), func(infra *cloudprovider.Infra) (bool, error) {
		services, err := infra.Services().List(t.Context(), labels.Everything())
		if err == nil && !created {
			f.service("s")
			created = true
		}
		return len(services) == 1, err
	})).To(Succeed())

	ctx, cancel := context.WithCancel(t.Context())
	f.Expect(conn.Await(ctx, func(*cloudprovider.Infra) (bool, error) {
		cancel()
		return false, nil
	})).To(MatchError(context.Canceled))
}

func TestRemoteOnlyNeverFallsBackToTheManagementCluster(t *testing.T) {
	f := setup(t)
	f.connector = cloudprovider.NewPool(t.Context(), server.Config, cloudprovider.Policy{RemoteOnly: true}).Connector()
	f.Expect(f.connector.Start(t.Context(), f.queue)).To(Succeed())
	f.Expect(f.reconcile("user", "s", cloudprovider.Target{})).To(haveReason(infrav1.ReasonCredentialMissing, "--remote-only"))
	f.until(f.credential(server.Kubeconfig), beAbsent)
}

func TestAnObjectCannotReachBeyondItsNamespace(t *testing.T) {
	f := setup(t)
	f.Expect(f.reconcile("user", "s", cloudprovider.Target{Namespace: "kube-system"})).
		To(haveReason(infrav1.ReasonNamespaceRefused, "--allow-any-local-namespace"))
	f.Expect(f.reconcile("user", "s", cloudprovider.Target{SecretRef: &corev1.ObjectReference{Namespace: "kube-system", Name: "infra"}})).
		To(haveReason(infrav1.ReasonCredentialRefused, "--credential-namespaces"))
}
