package infracluster_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
)

func TestAHostsLabelWakesItsReadersOnlyOnceItIsHeeded(t *testing.T) {
	f := setup(t)
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}}
	server.Create(t, host)
	infra, err := connect(t.Context(), f.connector, f.key("user"), infracluster.Target{})
	f.Expect(err).NotTo(HaveOccurred())
	f.Eventually(func() ([]*corev1.Node, error) { return infra.Hosts().List(t.Context(), labels.Everything()) }).ShouldNot(BeEmpty())
	f.Eventually(f.woken).MustPassRepeatedly(20).Should(BeEmpty())
	label := func(key, value string) {
		patch := client.MergeFrom(host.DeepCopy())
		metav1.SetMetaDataLabel(&host.ObjectMeta, key, value)
		f.Expect(server.Client.Patch(t.Context(), host, patch)).To(Succeed())
		f.Eventually(func() (*corev1.Node, error) { return infra.Hosts().Peek(t.Context(), host.Name) }).Should(HaveField("Labels", HaveKeyWithValue(key, value)))
	}

	label("example.com/rack", "1")
	f.Consistently(f.woken).Should(BeEmpty())
	infra.HeedHostLabels("example.com/rack")
	f.Eventually(f.woken).Should(ConsistOf("user"), "it may have read the hosts before that change")
	for _, key := range []string{"example.com/rack", corev1.LabelTopologyZone, "topology.example.com/region", "kubevirt.io/schedulable"} {
		label(key, "2")
		f.Eventually(f.woken).Should(ConsistOf("user"), key)
	}
}
