package infracluster_test

import (
	"context"
	"net"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
)

func TestOnlyThoseWhoReadAnObjectAreWokenByIt(t *testing.T) {
	f := setup(t)
	f.until(infracluster.Target{}, beAbsent())
	f.Expect(f.reconcile("other", "later", infracluster.Target{})).To(beAbsent())
	f.Expect(f.reconcile("fickle", "s", infracluster.Target{})).To(beAbsent())
	f.Expect(f.reconcile("fickle", "never", infracluster.Target{})).To(beAbsent())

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
	f.until(infracluster.Target{}, beAbsent())
	for range 3 {
		f.Expect(f.reconcile("other", "s", infracluster.Target{})).To(beAbsent())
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
	target := infracluster.Target{SecretRef: &corev1.ObjectReference{Name: "infra"}}
	f.until(target, haveReason(infrav1.ReasonCredentialMissing, f.namespace+"/infra"))

	user := server.User(t)
	f.credential(user.Kubeconfig)
	f.until(target, And(haveReason(infrav1.ReasonPermissionDenied, "list and watch services"), MatchError(infracluster.IsUnreadable, "unreadable")))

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
	f.until(target, And(haveReason(infrav1.ReasonUnreachable, listener.Addr().String()), Not(beAbsent())))
	f.credential(server.Kubeconfig)
	f.until(target, beAbsent())
}

func TestAKindThatIsNotInstalledIsNotAnAbsentObject(t *testing.T) {
	f := setup(t)
	conn, err := infracluster.Open(t.Context(), server.Config, f.namespace)
	f.Expect(err).NotTo(HaveOccurred())
	err = conn.Await(t.Context(), func(infra *infracluster.Access) (bool, error) {
		_, err := infra.VMs().Confirm(t.Context(), "vm")
		return err == nil, err
	})
	f.Expect(err).To(And(haveReason(infrav1.ReasonKindNotInstalled, "virtualmachines.kubevirt.io"), Not(beAbsent())))
}

func TestAwaitEndsWithTheChangeOrWithItsContext(t *testing.T) {
	f := setup(t)
	conn, err := infracluster.Open(t.Context(), server.Config, f.namespace)
	f.Expect(err).NotTo(HaveOccurred())
	created := false
	f.Expect(conn.Await(t.Context(), func(infra *infracluster.Access) (bool, error) {
		services, err := infracluster.Of[*corev1.Service](infra).List(t.Context(), labels.Everything())
		if err == nil && !created {
			f.service("s")
			created = true
		}
		return len(services) == 1, err
	})).To(Succeed())

	ctx, cancel := context.WithCancel(t.Context())
	f.Expect(conn.Await(ctx, func(*infracluster.Access) (bool, error) {
		cancel()
		return false, nil
	})).To(MatchError(context.Canceled))
}

func TestRemoteOnlyNeverFallsBackToTheManagementCluster(t *testing.T) {
	f := setup(t)
	f.connector = infracluster.NewPool(t.Context(), server.Config, infracluster.Policy{RemoteOnly: true}, 0).Connector()
	f.Expect(f.connector.Start(t.Context(), f.queue)).To(Succeed())
	f.Expect(f.reconcile("user", "s", infracluster.Target{})).To(haveReason(infrav1.ReasonCredentialMissing, "--remote-only"))
	f.until(f.credential(server.Kubeconfig), beAbsent())
}

func TestAnObjectCannotReachBeyondItsNamespace(t *testing.T) {
	f := setup(t)
	f.Expect(f.reconcile("user", "s", infracluster.Target{Namespace: "kube-system"})).
		To(haveReason(infrav1.ReasonNamespaceRefused, "--allow-any-local-namespace"))
	f.Expect(f.reconcile("user", "s", infracluster.Target{SecretRef: &corev1.ObjectReference{Namespace: "kube-system", Name: "infra"}})).
		To(haveReason(infrav1.ReasonCredentialRefused, infrav1.SharedWithAnnotation))
}

func TestNamespacesShareTheWatchOfAClusterWideKindUntilTheLastIsGone(t *testing.T) {
	f := setup(t)
	users := []client.ObjectKey{f.key("user"), {Namespace: server.Namespace(t), Name: "neighbour"}}
	for _, user := range users {
		f.Eventually(func() error {
			infra, err := connect(t.Context(), f.connector, user, infracluster.Target{})
			if err == nil {
				_, err = infra.Hosts().Get(t.Context(), f.namespace)
			}
			return err
		}).Should(beAbsent())
	}
	f.Expect(f.watches.Load()).To(BeEquivalentTo(1))

	f.connector.Release(users[0])
	f.woken()
	server.Create(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}})
	f.Eventually(f.woken).Should(ContainElement("neighbour"))
	f.connector.Release(users[1])
	f.Eventually(f.watches.Load).Should(BeZero())
}
