// Package testenv starts real API servers for tests, from the programs and CRDs that `make tools` puts in .tools/.
package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capi-berth/berth/internal/scheme"
)

// CRDs is a folder of CustomResourceDefinitions, relative to the repository.
type CRDs string

// The sets of CRDs that a server can be started with.
const (
	Berth      CRDs = "config/crd"
	ClusterAPI CRDs = ".tools/crds/cluster-api"
	KubeVirt   CRDs = ".tools/crds/kubevirt" // and CDI
	Snapshots  CRDs = ".tools/crds/snapshot"
)

// Path returns the absolute form of a path in the repository.
func Path(elem ...string) string {
	_, here, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(here), "..", ".."}, elem...)...)
}

// Server is an API server with its own etcd and no controllers.
type Server struct {
	// Client, Config and Kubeconfig have every permission. Client has no cache.
	Client     client.WithWatch
	Config     *rest.Config
	Kubeconfig []byte

	env *envtest.Environment
	// signing guards the serial number of envtest's CA.
	signing sync.Mutex
}

// running counts the servers that an interrupt has yet to stop.
var running sync.WaitGroup

// Start starts a server. That takes seconds, so a package shares one from TestMain and gives each test a Namespace.
func Start(crds ...CRDs) (*Server, error) {
	bin := Path(".tools", "bin")
	if _, err := os.Stat(filepath.Join(bin, "kube-apiserver")); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("run `make tools` first: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("this user cannot read the tools; remove .tools or change its owner, or work in a clone of your own: %w", err)
	}
	// The servers inherit this. Test packages keep every core busy, so a second thread would only spin.
	if err := os.Setenv("GOMAXPROCS", "1"); err != nil {
		return nil, err
	}
	// The limits are wide because they only bound a failure, and test packages compete for few cores.
	env := &envtest.Environment{
		Scheme:                   scheme.Scheme,
		BinaryAssetsDirectory:    bin,
		UseExistingCluster:       new(false),
		ErrorIfCRDPathMissing:    true,
		ControlPlaneStartTimeout: 3 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: 2 * time.Minute},
	}
	env.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("enable-admission-plugins", "OwnerReferencesPermissionEnforcement"). // As OpenShift does.
		Set("enable-priority-and-fairness", "false").
		Set("endpoint-reconciler-type", "none").
		Set("service-cluster-ip-range", "127.96.0.0/16,fd00:96::/112").
		Set("shutdown-watch-termination-grace-period", "1s")
	for _, set := range crds {
		env.CRDDirectoryPaths = append(env.CRDDirectoryPaths, Path(string(set)))
	}
	// envtest's processes have their own groups, so Ctrl-C would leave them running.
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	config, err := env.Start()
	running.Add(1)
	go func() {
		<-interrupted
		_ = env.Stop() // It may have stopped already.
		running.Done()
		running.Wait()
		os.Exit(1)
	}()
	if err != nil {
		_ = env.Stop() // Whatever did start must not outlive the failure.
		return nil, fmt.Errorf("starting an API server: %w", err)
	}
	c, err := client.NewWithWatch(config, client.Options{Scheme: scheme.Scheme})
	if err != nil {
		_ = env.Stop()
		return nil, err
	}
	return &Server{Client: c, Config: config, Kubeconfig: env.KubeConfig, env: env}, nil
}

// Stop ends the server and removes its data.
func (s *Server) Stop() error { return s.env.Stop() }

// Namespace creates a namespace with a fresh name.
func (s *Server) Namespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	s.Create(t, namespace)
	return namespace.Name
}

// Create creates the objects, or fails the test.
func (s *Server) Create(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, obj := range objects {
		if err := s.Client.Create(t.Context(), obj); err != nil {
			t.Fatalf("creating %T %s: %v", obj, obj.GetName(), err)
		}
	}
}
