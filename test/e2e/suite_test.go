// Package e2e_test runs Berth in the lab, as its users would. All specs share one lab, and run one at a time.
package e2e_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
)

var (
	theLab     *lab.Lab
	management client.Client
	// external returns a second infra cluster, which starts when a spec first needs it.
	external func() *lab.Infra
)

// realLab has a Release if the specs run on the real KubeVirt. Only those labelled real or contract can.
var realLab real.Options

// peers is set if the lab starts with CAPK instead of Berth. Only the specs labelled peers can run then.
var peers string

func TestMain(m *testing.M) {
	flag.StringVar(&peers, "peers", "", "start without Berth, and run the real CAPK and kubevirt-csi from this folder")
	flag.StringVar(&realLab.Release, "kubevirt-images", "", "run the real KubeVirt and CDI, from the manifests and image archives in this folder")
	flag.StringVar(&realLab.Flannel, "flannel", "", "install the real Flannel, from the chart and image archives in this folder")
	flag.BoolVar(&realLab.KVM, "kvm", false, "let the real KubeVirt use KVM")
	flag.Parse()
	if realLab.Release != "" {
		os.Exit(kubelet.Isolate(m.Run))
	}
	m.Run()
}

func TestE2E(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyPollingInterval(lab.PollInterval)
	EnforceDefaultTimeoutsWhenUsingContexts()
	format.MaxLength = 8000

	suite, reporter := GinkgoConfiguration()
	suite.FailOnEmpty = true // A mistyped label must not pass.
	RunSpecs(t, "Berth", suite, reporter)
}

var _ = BeforeSuite(func(ctx context.Context) {
	switch {
	case realLab.Release != "":
		theLab = must(lab.StartReal(ctx, realLab))
	case peers != "":
		theLab = must(lab.StartWithoutBerth(ctx))
	default:
		theLab = must(lab.Start(ctx))
	}
	DeferCleanup(theLab.Stop)
	SetDefaultEventuallyTimeout(theLab.Timeout)
	management = theLab.Management.Client
	external = sync.OnceValue(func() *lab.Infra { return must(theLab.StartInfra(theLab.Context(), "external")) })

	if filter := GinkgoLabelFilter(); kubeadmLabels.MatchesLabelFilter(filter) || controlPlaneDrainLabels.MatchesLabelFilter(filter) {
		createKubeadmClusters(ctx)
	}
})

var _ = AfterEach(func() {
	if CurrentSpecReport().Failed() && theLab.Berth != nil {
		GinkgoWriter.Printf("Berth's log ends as follows. To keep all logs, set %s to a folder.\n%s\n", controlplane.KeepLogsVariable, theLab.Berth.Tail(15))
	}
	if crash := context.Cause(theLab.Context()); crash != nil {
		AbortSuite(fmt.Sprint("The lab has failed: ", crash))
	}
})
