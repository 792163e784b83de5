package csi_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"
	"k8s.io/klog/v2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/sharing"
)

// explainedSkips gives the cause of each message with which csi-sanity may skip a spec. Any other fails the test.
var explainedSkips = map[string]string{
	"GetCapacity not supported":                        "an infra cluster's free space is not the tenant's to see",
	"Modify volume not supported":                      "VolumeAttributesClasses are not bridged",
	"Modify Volume not supported":                      "VolumeAttributesClasses are not bridged",
	"ControllerModifyVolume not supported":             "VolumeAttributesClasses are not bridged",
	"testnodevolumeattachlimit not enabled":            "the limit is KubeVirt's 256 disks, which the tenant's scheduler keeps to",
	"GetSnapshot not supported":                        "the call is alpha, and ListSnapshots answers the same question",
	"SNAPSHOT_ACCESSIBILITY_CONSTRAINTS not supported": "the call is alpha, and an infra snapshot does not tell its zone",
	"ControllerGetVolumeHealth not supported":          "the call is alpha",
	"ControllerListVolumeHealth not supported":         "the call is alpha",
	"GroupControllerService not supported":             "group snapshots are not bridged",
}

// worker tells csi-sanity which VM to publish to. The real node service has its own run of csi-sanity.
type worker struct {
	csi.UnimplementedNodeServer
	id string
}

func (w worker) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	topology := &csi.Topology{Segments: map[string]string{driver.TopologyKey: driver.TopologyValue}}
	return &csi.NodeGetInfoResponse{NodeId: w.id, AccessibleTopology: topology}, nil
}

func (worker) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (worker) NodeUnpublishVolume(context.Context, *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (f *tenant) serveNode(vm string) string {
	endpoint := f.socket()
	listener, err := driver.Listen(endpoint)
	f.Expect(err).NotTo(HaveOccurred())
	server := driver.NewServer(klog.Background())
	csi.RegisterIdentityServer(server, driver.Identity{})
	csi.RegisterNodeServer(server, worker{id: f.namespace + "/" + vm})
	var serving sync.WaitGroup
	serving.Go(func() { _ = driver.Serve(f.t.Context(), server, listener) }) // A failure shows in the specs.
	f.t.Cleanup(serving.Wait)
	return endpoint
}

func TestCSISanityPassesForTheController(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	f.allowShares(infrav1.SharedFilesystems{})
	node := f.serveNode("worker")
	for _, mode := range []csi.VolumeCapability_AccessMode_Mode{
		csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER, csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
	} {
		config := sanity.NewTestConfig()
		config.Address, config.ControllerAddress = node, f.endpoint
		config.TargetPath, config.StagingPath = filepath.Join(t.TempDir(), "target"), filepath.Join(t.TempDir(), "staging")
		config.TestVolumeSize, config.IdempotentCount = 64<<20, 3
		config.ControllerDialOptions = append(config.ControllerDialOptions, sharing.InMode(mode))
		ginkgo.Describe(mode.String(), func() { t.Cleanup(sanity.GinkgoTest(&config).Finalize) })
	}

	var report ginkgo.Report
	ginkgo.ReportAfterSuite("skips", func(r ginkgo.Report) { report = r })
	RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.SkipStrings, reporter.NoColor = []string{"Node Service"}, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)

	for _, spec := range report.SpecReports.WithState(types.SpecStateSkipped) {
		if message := spec.Failure.Message; message != "" {
			f.Expect(explainedSkips).To(HaveKey(message), spec.FullText())
		}
	}
	f.Expect(report.SpecReports.CountWithState(types.SpecStatePassed)).To(BeNumerically(">=", 3*45))
	f.Expect(f.published()).To(BeEmpty())
}
