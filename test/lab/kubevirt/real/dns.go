package real

import (
	"context"
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// serveNames stands in for cluster DNS and kube-proxy at once: a Service's name gives its Pods' addresses. CDI's Pods
// find each other so when they copy a volume. No other name exists.
func (p *Platform) serveNames() error {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(Gateway, 53)))
	if err != nil {
		return err
	}
	context.AfterFunc(p.life, func() { socket.Close() })
	server := &dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		_ = w.WriteMsg(p.answer(query)) // The caller asks again.
	})}
	p.background("the name server", func(context.Context) error { return server.ActivateAndServe() })
	return nil
}

func (p *Platform) answer(query *dns.Msg) *dns.Msg {
	question := query.Question[0]
	name, inCluster := strings.CutSuffix(question.Name, ".svc.cluster.local.")
	service, namespace, qualified := strings.Cut(name, ".")
	if !inCluster || !qualified || strings.Contains(namespace, ".") {
		return new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	}
	var slices discoveryv1.EndpointSliceList
	if err := p.client.List(p.life, &slices, client.InNamespace(namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service}); err != nil {
		return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	}
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	if question.Qtype != dns.TypeA {
		return reply
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
	for _, slice := range slices.Items {
		for _, endpoint := range slice.Endpoints {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.ParseIP(endpoint.Addresses[0])})
		}
	}
	return reply
}
