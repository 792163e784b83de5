package node_test

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/csi-bridge/node"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// replacePlugin deletes the node's plugin pod and waits until it is gone. The other tests' mounts must outlive it.
func (w *workspace) replacePlugin(on *kubelet.Node) {
	w.t.Helper()
	var pods corev1.PodList
	w.Expect(w.tenant.Client.List(w.ctx, &pods, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"spec.nodeName": on.Name})).To(Succeed())
	w.Expect(pods.Items).To(HaveLen(1))
	(&testPod{Pod: &pods.Items[0], w: w}).remove()
}

func TestEachNodeRegistersItsVMAndOnlyTheTopologyThatIsCertain(t *testing.T) {
	w := newWorkspace(t)
	plugin := deploy.NodeDaemonSet(deploy.NodeOptions{Namespace: metav1.NamespaceSystem})
	w.Eventually(live(w, plugin)).Should(HaveField("Status.NumberReady", BeEquivalentTo(2)))

	for name, keys := range map[string][]string{
		w.zonal.Name:    {driver.TopologyKey, corev1.LabelTopologyRegion, corev1.LabelTopologyZone},
		w.zoneless.Name: {driver.TopologyKey},
	} {
		w.Eventually(live(w, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}})).Should(HaveField("Spec.Drivers", HaveExactElements(And(
			HaveField("NodeID", infraNamespace+"/"+name),
			HaveField("TopologyKeys", ConsistOf(keys)),
			HaveField("Allocatable.Count", HaveValue(BeEquivalentTo(node.DefaultMaxVolumes))),
		))))
	}
	w.Expect(live(w, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: w.zonal.Name}})()).To(HaveField("Labels", And(
		HaveKeyWithValue(driver.TopologyKey, driver.TopologyValue),
		HaveKeyWithValue(corev1.LabelTopologyZone, hosts.ZoneA),
	)))
}

func TestNeitherTheTestsNorTheNodesHaveARoute(t *testing.T) {
	w := newWorkspace(t)
	w.Expect(os.ReadFile("/proc/self/net/route")).To(Or(BeEmpty(), MatchRegexp(`^Iface.*\n$`)))
	w.Expect(w.zonal.Run(w.ctx, "ip", "route")).To(BeEmpty())
}
