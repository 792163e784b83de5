package sim_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"kubevirt.io/client-go/kubevirt"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/migration"
)

// The tests share one cluster. Those that change its hosts or its configuration do not run in parallel.
var (
	cluster   *controlplane.APIServer
	simulator *sim.Simulator
	clientset kubevirt.Interface
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.FromSlogHandler(slog.DiscardHandler))
	SetDefaultEventuallyTimeout(2 * time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	SetDefaultConsistentlyDuration(time.Second)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	if err := withCluster(context.Background(), func() { m.Run() }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withCluster(ctx context.Context, run func()) (err error) {
	infra, err := sim.StartCluster(ctx, sim.Options{
		BootDelay: 50 * time.Millisecond,
		Migration: migration.Timing{
			Copy: 50 * time.Millisecond, UnschedulableTimeout: 2 * time.Second, TargetTimeout: 2 * time.Second, EvacuationBackoff: 200 * time.Millisecond,
		},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, infra.Close()) }()
	cluster, simulator = infra.APIServer, infra.Simulator
	if clientset, err = kubevirt.NewForConfig(cluster.Config); err != nil {
		return err
	}
	run()
	return nil
}
