package node

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	registerv1 "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
)

const waitTimeout = 2 * time.Minute

// running is a plugin on a Node of its own, with the test in kubelet's place.
type running struct {
	*WithT
	Plugin
	t       *testing.T
	tenant  *testenv.Server
	node    *corev1.Node
	stop    context.CancelFunc
	stopped chan error
}

func runPlugin(t *testing.T, tenant *testenv.Server) *running {
	r := &running{WithT: NewWithT(t), t: t, tenant: tenant, stopped: make(chan error, 1)}
	r.SetDefaultEventuallyTimeout(waitTimeout)
	r.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{GenerateName: "node-"}}
	tenant.Create(t, r.node)
	// Not t.TempDir, whose paths are too long for a socket.
	dir, err := os.MkdirTemp("/tmp", "kubelet")
	r.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { os.RemoveAll(dir) })
	r.Plugin = Plugin{
		Host:       Host{MaxVolumes: 7},
		Nodes:      metadata.NewForConfigOrDie(tenant.Config).Resource(corev1.SchemeGroupVersion.WithResource("nodes")),
		NodeName:   r.node.Name,
		KubeletDir: dir,
		ReadyFile:  filepath.Join(dir, "ready"),
	}
	r.Expect(os.WriteFile(r.ReadyFile, []byte("from before a crash"), 0o600)).To(Succeed())
	var ctx context.Context
	ctx, r.stop = context.WithCancel(t.Context())
	go func() { r.stopped <- r.Run(ctx) }()
	return r
}

func (r *running) decide(self record.Node) {
	self.Write(r.node)
	r.Expect(r.tenant.Client.Update(r.t.Context(), r.node)).To(Succeed())
}

func (r *running) socket() string {
	return filepath.Join(r.KubeletDir, "plugins_registry", "csi.kubevirt.io-reg.sock")
}

func (r *running) dial(socket string) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.Expect(err).NotTo(HaveOccurred())
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

// nodeInfo asks what kubelet asks when it finds the registration socket.
func (r *running) nodeInfo() (*csi.NodeGetInfoResponse, error) {
	info, err := registerv1.NewRegistrationClient(r.dial(r.socket())).GetInfo(r.t.Context(), &registerv1.InfoRequest{})
	if err != nil {
		return nil, err
	}
	r.Expect(info).To(And(
		HaveField("Name", "csi.kubevirt.io"),
		HaveField("Endpoint", r.KubeletDir+"/plugins/csi.kubevirt.io/csi.sock"),
	))
	return csi.NewNodeClient(r.dial(info.GetEndpoint())).NodeGetInfo(r.t.Context(), &csi.NodeGetInfoRequest{})
}

func (r *running) notify(result *registerv1.RegistrationStatus) {
	r.Eventually(r.nodeInfo).ShouldNot(BeNil())
	r.Expect(registerv1.NewRegistrationClient(r.dial(r.socket())).NotifyRegistrationStatus(r.t.Context(), result)).Error().NotTo(HaveOccurred())
}

func TestThePlugin(t *testing.T) {
	tenant, err := testenv.Start()
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { NewWithT(t).Expect(tenant.Stop()).To(Succeed()) })
	for name, test := range map[string]func(*running){
		"stays unknown to kubelet until its own Node is decided": waitsForItsRecord,
		"registers anew when its record changes":                 followsItsRecord,
		"is ready from kubelet's acceptance until it stops":      isReadyWhileRegistered,
		"fails in kubelet's words when it is refused":            failsWhenRefused,
		"fails when its socket is taken away":                    failsWithoutItsSocket,
	} {
		t.Run(name, func(t *testing.T) { test(runPlugin(t, tenant)) })
	}
}

func waitsForItsRecord(r *running) {
	other := &corev1.Node{ObjectMeta: metav1.ObjectMeta{GenerateName: "other-"}}
	record.Node{VM: "infra/other"}.Write(other)
	r.tenant.Create(r.t, other)
	r.node.Annotations = map[string]string{infrav1.NodeAnnotation: "garbled"}
	r.Expect(r.tenant.Client.Update(r.t.Context(), r.node)).To(Succeed())
	r.Consistently(r.socket, time.Second).ShouldNot(BeAnExistingFile())

	r.decide(record.Node{VM: "infra/vm"})
	r.Eventually(r.nodeInfo).Should(And(
		HaveField("NodeId", "infra/vm"),
		HaveField("MaxVolumesPerNode", int64(7)),
		HaveField("AccessibleTopology.Segments", map[string]string{driver.TopologyKey: driver.TopologyValue}),
	))
}

func followsItsRecord(r *running) {
	r.decide(record.Node{VM: "infra/vm", Region: "r1"})
	r.notify(&registerv1.RegistrationStatus{PluginRegistered: true})

	r.decide(record.Node{VM: "infra/vm", Region: "r1", Zone: "a"})
	r.Eventually(r.nodeInfo).Should(HaveField("AccessibleTopology.Segments", map[string]string{
		driver.TopologyKey: driver.TopologyValue, corev1.LabelTopologyRegion: "r1", corev1.LabelTopologyZone: "a",
	}))
	r.Expect(r.ReadyFile).NotTo(BeAnExistingFile())
}

func isReadyWhileRegistered(r *running) {
	r.decide(record.Node{VM: "infra/vm"})
	r.Eventually(r.socket).Should(BeAnExistingFile())
	r.Expect(r.ReadyFile).NotTo(BeAnExistingFile())
	r.notify(&registerv1.RegistrationStatus{PluginRegistered: true})
	r.Expect(r.ReadyFile).To(BeARegularFile())

	r.stop()
	r.Eventually(r.stopped).Should(Receive(Succeed()))
	r.Expect(r.ReadyFile).NotTo(BeAnExistingFile())
	r.Expect(r.socket()).NotTo(BeAnExistingFile())
}

func failsWhenRefused(r *running) {
	r.decide(record.Node{VM: "infra/vm"})
	r.notify(&registerv1.RegistrationStatus{Error: "detected topology value collision"})
	r.Eventually(r.stopped).Should(Receive(MatchError(ContainSubstring("topology value collision"))))
}

func failsWithoutItsSocket(r *running) {
	r.decide(record.Node{VM: "infra/vm"})
	r.notify(&registerv1.RegistrationStatus{PluginRegistered: true})
	r.Expect(os.Remove(r.socket())).To(Succeed())
	r.Eventually(r.stopped).Should(Receive(MatchError(ContainSubstring("kubevirt-csi"))))
}
