package relocation_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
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
	env.Run(m, func(_ context.Context, mgr ctrl.Manager, _ controllers.Shared) error {
		if err := mgr.Add(binder(env.Management)); err != nil {
			return err
		}
		return mgr.Add(binder(env.Remote))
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
	upstream, err := url.Parse(server.Config.Host)
	f.Expect(err).NotTo(HaveOccurred())
	authenticated, err := rest.TransportFor(server.Config)
	f.Expect(err).NotTo(HaveOccurred())
	front := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport:     wrap(authenticated),
		FlushInterval: -1,
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	// Close would wait for the tenant's watches, which outlive their manager.
	f.T.Cleanup(func() { f.Expect(front.Config.Close()).To(Succeed()) })
	return kubeconfigFor(f, front.URL)
}

func kubeconfigFor(f *fixture, server string) []byte {
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"c": {Server: server}},
		Contexts:       map[string]*clientcmdapi.Context{"c": {Cluster: "c"}},
		CurrentContext: "c",
	})
	f.Expect(err).NotTo(HaveOccurred())
	return kubeconfig
}
