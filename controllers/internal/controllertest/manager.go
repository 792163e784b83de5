// Package controllertest runs reconcilers against real API servers, with the test playing Cluster API and KubeVirt.
package controllertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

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
	if err := testenv.ApplyShippedRBAC(ctx, e.Management.Client); err != nil {
		return err
	}
	management := rest.CopyConfig(e.Management.Config)
	management.Impersonate.UserName = "system:serviceaccount:berth-system:berth-manager"
	config := controllers.Config{Concurrency: Concurrency}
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
