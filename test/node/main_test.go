// Package node_test tests the CSI node plugin with real block devices, tools and kubelets. `make test-node` runs it.
package node_test

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/test/lab/kubelet"
)

func TestMain(m *testing.M) {
	// The limit only bounds a failure, on a machine that may be very busy.
	SetDefaultEventuallyTimeout(5 * time.Minute)
	SetDefaultEventuallyPollingInterval(250 * time.Millisecond)
	// The parallel tests mostly wait. This changes the default, as Ginkgo, which csi-sanity uses, takes no -parallel flag.
	if err := flag.Lookup("test.parallel").Value.Set("16"); err != nil {
		panic(err)
	}
	klog.SetLogger(logr.Discard())
	ctrl.SetLogger(logr.Discard())
	if inGuest {
		os.Exit(m.Run())
	}
	os.Exit(kubelet.Isolate(func() int {
		status := m.Run()
		if err := shared.stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return status
	}))
}
