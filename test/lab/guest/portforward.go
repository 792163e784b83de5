package guest

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// serveKubelets serves the one part of kubelet's API that KubeadmControlPlane needs, for all of a tenant's Nodes:
// port-forward, through which it checks etcd's members and the API server's certificate.
func (t *Tenant) serveKubelets(life context.Context) (int32, error) {
	config, err := t.Authority.ServerConfig()
	if err != nil {
		return 0, err
	}
	listener, err := tls.Listen("tcp", netip.AddrPortFrom(controlplane.Loopback, 0).String(), config)
	if err != nil {
		return 0, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/portForward/kube-system/{pod}", t.portForward)
	server := &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}
	context.AfterFunc(life, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return int32(listener.Addr().(*net.TCPAddr).Port), nil
}

func (t *Tenant) portForward(w http.ResponseWriter, r *http.Request) {
	backend, err := t.dialPod(r.PathValue("pod"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer backend.Close()
	if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
		return // Handshake has answered.
	}
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
			go func() {
				<-replied
				controlplane.Splice(stream, backend)
			}()
		}
		return nil
	})
	if connection != nil {
		defer connection.Close()
		<-connection.CloseChan()
	}
}

func (t *Tenant) dialPod(name string) (net.Conn, error) {
	if hostname, found := strings.CutPrefix(name, "etcd-"); found {
		return t.etcd.dial(hostname)
	}
	return net.Dial("tcp", t.Address.String())
}
