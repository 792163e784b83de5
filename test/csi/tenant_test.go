package csi_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// tenant is a tenant cluster's controller, with an infra namespace.
type tenant struct {
	*WithT
	*replica
	t         *testing.T
	ctx       context.Context
	namespace string
	options   controller.Options
	// clusterRules may be changed before the start.
	clusterRules []rbacv1.PolicyRule
}

func parallel(t *testing.T, changes ...func(*tenant)) *tenant {
	t.Parallel()
	return serial(t, changes...)
}

func serial(t *testing.T, changes ...func(*tenant)) *tenant {
	ctx, cancel := context.WithTimeout(t.Context(), 3*waitTimeout)
	t.Cleanup(cancel)
	f := &tenant{WithT: NewWithT(t), t: t, ctx: ctx, clusterRules: controller.InfraClusterRules()}
	own := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	f.add(own)
	f.namespace = own.Name
	f.options = controller.Options{
		ConfigFile: filepath.Join(t.TempDir(), "config.json"), VolumePrefix: "pvc", LeaseNamespace: own.Name,
		ClusterID: string(uuid.NewUUID()), ClusterName: "prod", ClusterNamespace: "team-" + own.Name,
	}
	for _, change := range changes {
		change(f)
	}
	f.options.InfraNamespace = f.namespace
	f.options.InfraKubeconfig = f.credential(f.namespace, controller.InfraRules(), f.clusterRules)
	f.options.TenantKubeconfig = f.credential(own.Name, controller.TenantRules(), controller.TenantClusterRules())
	f.configure(controller.Config{})
	f.replica = f.start(f.options)
	f.Eventually(f.leads).Should(BeTrue())
	return f
}

// neighbour returns another cluster of the same name, whose VMs are in the same infra namespace.
func (f *tenant) neighbour() *tenant {
	return serial(f.t, func(other *tenant) { other.namespace = f.namespace })
}

func withoutClusterReads(f *tenant) { f.clusterRules = nil }

func (f *tenant) configure(config controller.Config) {
	text, err := json.Marshal(config)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(os.WriteFile(f.options.ConfigFile, text, 0o600)).To(Succeed())
}

// credential returns the kubeconfig file of a new user, once the rules are in force.
func (f *tenant) credential(namespace string, rules, clusterRules []rbacv1.PolicyRule) string {
	user := "bridge-" + rand.String(8)
	subjects := []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}}
	wide, local := metav1.ObjectMeta{Name: user}, metav1.ObjectMeta{Namespace: namespace, Name: user}
	f.add(
		&rbacv1.ClusterRole{ObjectMeta: wide, Rules: clusterRules},
		&rbacv1.ClusterRoleBinding{ObjectMeta: wide, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: user}},
		&rbacv1.Role{ObjectMeta: local, Rules: rules},
		&rbacv1.RoleBinding{ObjectMeta: local, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: user}},
	)
	for scope, granted := range map[string][]rbacv1.PolicyRule{namespace: rules, "": clusterRules} {
		if len(granted) > 0 {
			f.Eventually(f.allows).WithArguments(user, scope, granted[0]).Should(BeTrue())
		}
	}
	config, err := cluster.User(user)
	f.Expect(err).NotTo(HaveOccurred())
	text, err := controlplane.Kubeconfig(config, "")
	f.Expect(err).NotTo(HaveOccurred())
	path := filepath.Join(f.t.TempDir(), "kubeconfig")
	f.Expect(os.WriteFile(path, text, 0o600)).To(Succeed())
	return path
}

func (f *tenant) allows(user, namespace string, rule rbacv1.PolicyRule) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Group: rule.APIGroups[0], Resource: rule.Resources[0], Verb: rule.Verbs[0],
		},
	}}
	err := cluster.Client.Create(f.ctx, review)
	return review.Status.Allowed, err
}

// replica is one running copy of a controller.
type replica struct {
	csi.ControllerClient
	endpoint string
	leads    func() (bool, error)
	// ended delivers the result of a copy that ends by itself.
	ended chan error
	stop  func()
}

func (f *tenant) start(options controller.Options) *replica {
	options.Endpoint = f.socket()
	ctx, cancel := context.WithCancel(context.Background())
	r := &replica{endpoint: options.Endpoint, ended: make(chan error, 1)}
	var running sync.WaitGroup
	running.Go(func() { r.ended <- controller.Run(ctx, options) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(r.stop)

	f.Eventually(options.Endpoint[len("unix://"):]).Should(BeAnExistingFile())
	conn, err := grpc.NewClient(options.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	f.Expect(err).NotTo(HaveOccurred())
	f.t.Cleanup(func() { conn.Close() })
	r.ControllerClient = csi.NewControllerClient(conn)
	r.leads = func() (bool, error) {
		answer, err := csi.NewIdentityClient(conn).Probe(f.ctx, &csi.ProbeRequest{})
		return answer.GetReady().GetValue(), err
	}
	return r
}

// socket avoids the test's own folder, whose path can be too long for one.
func (f *tenant) socket() string {
	dir, err := os.MkdirTemp("", "csi")
	f.Expect(err).NotTo(HaveOccurred())
	f.t.Cleanup(func() { os.RemoveAll(dir) })
	return "unix://" + filepath.Join(dir, "csi.sock")
}

func (f *tenant) add(objects ...client.Object) {
	f.t.Helper()
	for _, obj := range objects {
		f.Expect(cluster.Client.Create(f.ctx, obj)).To(Succeed())
	}
}
