// Package controllertest runs reconcilers against real API servers, with the test playing Cluster API and KubeVirt.
package controllertest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/testenv"
)

// Concurrency is the manager's --concurrency.
const Concurrency = 10

// Env is the clusters that a package's tests share.
type Env struct {
	// Management is also the local infra cluster.
	Management *testenv.Server
	// Remote serves as every tenant, and as the external infra cluster.
	Remote *testenv.Server
}

// Run is a package's TestMain. It runs the tests beside a manager that has the shipped RBAC and the given reconcilers.
func (e *Env) Run(m *testing.M, setups ...controllers.Setup) {
	// Only a failure takes this long.
	gomega.SetDefaultEventuallyTimeout(time.Minute)
	gomega.SetDefaultEventuallyPollingInterval(20 * time.Millisecond)
	gomega.SetDefaultConsistentlyDuration(time.Second)
	gomega.SetDefaultConsistentlyPollingInterval(50 * time.Millisecond)
	ctrl.SetLogger(klog.Background())
	if err := e.run(m, setups); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (e *Env) run(m *testing.M, setups []controllers.Setup) (err error) {
	if e.Management, err = testenv.Start(testenv.Berth, testenv.ClusterAPI, testenv.KubeVirt); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Management.Stop()) }()
	if e.Remote, err = testenv.Start(testenv.KubeVirt, testenv.Snapshots); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Remote.Stop()) }()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := installRBAC(ctx, e.Management.Client); err != nil {
		return err
	}
	management := rest.CopyConfig(e.Management.Config)
	management.Impersonate.UserName = "system:serviceaccount:berth-system:berth-manager"
	config := controllers.Config{Concurrency: Concurrency}
	config.Policy.CredentialNamespaces = []string{"berth-system"}
	config.Manager.Metrics.BindAddress = "0"
	mgr, err := controllers.NewManager(ctx, management, config, setups...)
	if err != nil {
		return err
	}
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	m.Run()
	cancel()
	return <-stopped
}

func installRBAC(ctx context.Context, c client.Client) error {
	if err := c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "berth-system"}}); err != nil {
		return err
	}
	files, err := filepath.Glob(testenv.Path("config", "rbac", "*.yaml"))
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := createAll(ctx, c, file); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

func createAll(ctx context.Context, c client.Client, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(&obj.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if obj.Object == nil {
			continue
		}
		if err := c.Create(ctx, obj); err != nil {
			return err
		}
	}
}
