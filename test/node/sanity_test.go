package node_test

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// The suite skips its specs of two optional capabilities that the plugin does not announce:
//   - SINGLE_NODE_MULTI_WRITER: the scheduler and kubelet enforce ReadWriteOncePod without it.
//   - GET_VOLUME_HEALTH and GET_STORAGE_HEALTH: alpha, and a guest cannot see the health of the infra's storage.
func TestCSISanityOfTheNodeAndIdentityServices(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	vm, err := c.createVM("sanity")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	m := newMachineIn(t, record.Node{VM: vm.String()}, time.Minute)

	config := m.sanityConfig(c.supervisor.Path("node.sock"))
	config.ControllerAddress, config.TestVolumeParameters = c.controllerSocket(), map[string]string{"infraStorageClassName": storage.Replicated}
	ctx, stop := context.WithCancel(t.Context())
	var mirror errgroup.Group
	mirror.Go(func() error { return m.disks.Mirror(ctx, vm) })
	m.Expect(m.runSanity(config, nil)).To(BeNumerically(">=", 26), "more specs were skipped")
	stop()
	m.Expect(mirror.Wait()).To(Succeed())
}

func (m *machine) sanityConfig(socket string) sanity.TestConfig {
	config := sanity.NewTestConfig()
	config.Address, config.TargetPath, config.StagingPath = socket, m.path("target"), m.path("staging")
	config.TestVolumeSize, config.TestVolumeExpandSize = diskSize, 2*diskSize
	return config
}

// runSanity serves the machine's plugin, and the controller unless that is nil. It returns how many specs passed, once for each process.
func (m *machine) runSanity(config sanity.TestConfig, controller csi.ControllerServer) int {
	server := driver.NewServer(klog.Logger{})
	if controller != nil {
		csi.RegisterControllerServer(server, controller)
	}
	csi.RegisterIdentityServer(server, driver.Identity{})
	csi.RegisterNodeServer(server, m.Service)
	listener, err := driver.Listen(config.Address)
	m.Expect(err).NotTo(HaveOccurred())
	ctx, stop := context.WithCancel(m.ctx)
	var background errgroup.Group
	background.Go(func() error { return driver.Serve(ctx, server, listener) })

	defer sanity.GinkgoTest(&config).Finalize()
	var report ginkgo.Report
	ginkgo.ReportAfterSuite("passes", func(r ginkgo.Report) { report = r })
	RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.FocusStrings = []string{"Node Service", "Identity Service"}
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(m.t, "csi-sanity", suite, reporter)

	stop()
	m.Expect(background.Wait()).To(Succeed())
	return report.SpecReports.WithLeafNodeType(types.NodeTypeIt).CountWithState(types.SpecStatePassed)
}
