package network_test

import (
	"testing"

	. "github.com/onsi/gomega"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/capi-berth/berth/internal/rules/backend"
	"github.com/capi-berth/berth/internal/rules/network"
)

func TestAnExportOpensOnlyItsOwnAddressAndPort(t *testing.T) {
	opened := func(host string) []networkingv1.NetworkPolicyEgressRule {
		export := backend.Export{Host: host, Port: 2050}
		return network.Isolation{Exports: []backend.Export{export, export}}.Policy().Egress[len(network.Isolation{}.Policy().Egress):]
	}
	g := NewWithT(t)
	for host, cidr := range map[string]string{"10.1.2.3": "10.1.2.3/32", "fd00::3": "fd00::3/128"} {
		g.Expect(opened(host)).To(ConsistOf(And(
			HaveField("To", ConsistOf(HaveField("IPBlock.CIDR", cidr))), HaveField("Ports", ConsistOf(HaveField("Port.IntVal", int32(2050)))))))
	}
	g.Expect(opened("nfs.example.com")).To(BeEmpty(), "a rule without peers would admit all")
}
