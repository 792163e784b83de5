package relocation_test

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/controllers/relocation"
	"github.com/capi-berth/berth/internal/testenv"
)

var env controllertest.Env

// Each test runs a manager of its own, which it can stop. The shared one only keeps the binders.
func TestMain(m *testing.M) {
	env.Run(m, controllertest.Clusters{Tenant: true, SecondTenant: true}, func(_ context.Context, mgr ctrl.Manager, _ controllers.Shared) error {
		if err := mgr.Add(binder(env.SecondTenant)); err != nil {
			return err
		}
		return mgr.Add(binder(env.Tenant))
	})
}

// binder runs Kubernetes' own controllers for claims and PersistentVolumes.
func binder(server *testenv.Server) manager.RunnableFunc {
	return func(ctx context.Context) error {
		kubeconfig, err := os.CreateTemp("", "kubeconfig")
		if err != nil {
			return err
		}
		defer os.Remove(kubeconfig.Name())
		defer kubeconfig.Close()
		if _, err := kubeconfig.Write(server.Kubeconfig); err != nil {
			return err
		}
		err = exec.CommandContext(ctx, testenv.Path(".tools", "bin", "kube-controller-manager"),
			"--kubeconfig="+kubeconfig.Name(), "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--pvclaimbinder-sync-period=2s",
			"--controllers=persistentvolume-binder-controller,persistentvolume-protection-controller,persistentvolumeclaim-protection-controller",
		).Run()
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
}

// start runs a manager with the shipped permissions for the test's namespace, until stop or the test's end. Its requests to
// the management and infra clusters pass through wrap, which may be nil.
func (f *fixture) start(wrap transport.WrapperFunc) (stop func()) {
	management := rest.CopyConfig(f.Management.Config)
	management.Impersonate.UserName, management.WrapTransport = "system:serviceaccount:berth-system:berth-manager", wrap
	config := controllers.Config{Concurrency: 4}
	config.Manager.Metrics.BindAddress = "0"
	config.Manager.Controller.SkipNameValidation = new(true)
	config.Manager.Cache.DefaultNamespaces = map[string]cache.Config{f.Namespace: {}}
	ctx, cancel := context.WithCancel(f.T.Context())
	mgr, err := controllers.NewManager(ctx, management, config, relocation.Setup)
	f.Expect(err).NotTo(HaveOccurred())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		f.Expect(<-stopped).To(Succeed())
	})
	f.T.Cleanup(stop)
	return stop
}

// proxy returns a kubeconfig whose requests reach the server through wrap.
func (f *fixture) proxy(server *testenv.Server, wrap transport.WrapperFunc) []byte {
	config := rest.CopyConfig(server.Config)
	config.Wrap(wrap)
	return testenv.NewProxy(f.T, config, func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }).Kubeconfig
}
