// Package csi_test drives the CSI controller over its socket, against a real API server and the KubeVirt simulator. The
// controller has exactly the permissions that it exports.
package csi_test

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
	"k8s.io/klog/v2"
	"kubevirt.io/client-go/kubevirt"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim"
)

// waitTimeout only bounds a failure.
const waitTimeout = 90 * time.Second

// The tests share one cluster, which also holds the tenants' leases. Those that change it as a whole are not parallel.
var (
	cluster   *controlplane.APIServer
	simulator *sim.Simulator
	clientset kubevirt.Interface
)

func TestMain(m *testing.M) {
	silent := logr.FromSlogHandler(slog.DiscardHandler)
	log.SetLogger(silent)
	klog.SetLogger(silent)
	SetDefaultEventuallyTimeout(waitTimeout)
	SetDefaultConsistentlyDuration(time.Second)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	if err := runOnInfra(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runOnInfra(ctx context.Context, m *testing.M) (err error) {
	infra, err := sim.StartCluster(ctx, sim.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, infra.Close()) }()
	cluster, simulator = infra.APIServer, infra.Simulator
	if clientset, err = kubevirt.NewForConfig(cluster.Config); err != nil {
		return err
	}
	m.Run()
	return nil
}
