package sim_test

import (
	"testing"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

func TestHostsKeepRenewingTheirLeases(t *testing.T) {
	f := parallel(t)
	version := func() (string, error) {
		var lease coordinationv1.Lease
		err := cluster.Client.Get(f.ctx, client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: hosts.Name(hosts.ZoneC, 2)}, &lease)
		return lease.ResourceVersion, err
	}
	f.Eventually(version).ShouldNot(BeEmpty())
	first, err := version()
	f.Expect(err).NotTo(HaveOccurred())
	f.Eventually(version).ShouldNot(Equal(first))
	f.Expect(hosts.List(f.ctx, cluster.Client)).To(And(HaveLen(6), HaveEach(
		And(haveCondition(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady", ""), HaveField("Spec.Taints", BeEmpty())))))
}
