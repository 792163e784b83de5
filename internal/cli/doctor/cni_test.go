package doctor

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestAPodNetworkIsJudgedOnlyWhereItsTracesAgree(t *testing.T) {
	const calico, flannel = "crd.projectcalico.org", "flannel.alpha.coreos.com/backend-type"
	for name, row := range map[string]struct {
		groups, annotations []string
		fate                addressFate
		ground              string
	}{
		"Kube-OVN":               {[]string{"kubeovn.io"}, nil, addressKept, "Kube-OVN"},
		"OVN-Kubernetes":         {[]string{"k8s.ovn.org", "k8s.cni.cncf.io"}, nil, addressKept, "OVN-Kubernetes"},
		"Cilium":                 {[]string{"cilium.io"}, nil, addressLost, "Cilium"},
		"Flannel":                {nil, []string{flannel}, addressLost, "Flannel"},
		"Canal":                  {[]string{calico}, []string{flannel}, addressLost, "Flannel"},
		"Calico with IP-in-IP":   {[]string{calico}, []string{"projectcalico.org/IPv4IPIPTunnelAddr"}, addressLost, "overlay"},
		"Calico without tunnels": {[]string{calico}, []string{"projectcalico.org/IPv4Address"}, fateUnknown, "v3.32"},
		"Kube-OVN beside Cilium": {[]string{"kubeovn.io", "cilium.io"}, nil, fateUnknown, "Kube-OVN and Cilium"},
		"Multus alone":           {[]string{"k8s.cni.cncf.io"}, nil, fateUnknown, "no CNI"},
	} {
		t.Run(name, func(t *testing.T) {
			g, network := NewWithT(t), traces{sets.New(row.groups...), sets.New(row.annotations...)}.podNetwork()
			g.Expect(network.fate).To(Equal(row.fate))
			g.Expect(network.ground).To(ContainSubstring(row.ground))
		})
	}
}
