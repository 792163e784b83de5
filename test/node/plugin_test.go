package node_test

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/csi-bridge/node"
	"github.com/capi-berth/berth/test/lab/sim/hosts"
)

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
