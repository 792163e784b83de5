package soak

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// mischief answers a request in the server's place, or passes it on and returns false.
type mischief func(w http.ResponseWriter, r *http.Request, server http.Handler) (struck bool)

// proxy stands between an API server and Berth's processes, sidecars included. Callers must use bearer tokens.
type proxy struct {
	server   *controlplane.APIServer
	address  netip.AddrPort
	listener *httptest.Server
	upstream http.Handler

	current atomic.Pointer[mischief]
	// watches is held to keep events from Berth, so that its caches fall behind its writes.
	watches sync.RWMutex
	// revoked holds tokens, and connections each net.Conn that Berth has used.
	revoked, connections sync.Map
}

type connectionKey struct{}

func newProxy(server *controlplane.APIServer) (*proxy, error) {
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(server.Config))
	if err != nil {
		return nil, err
	}
	pair, err := server.Authority.Serving()
	if err != nil {
		return nil, err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return nil, err
	}
	silent := log.New(io.Discard, "", 0)
	p := &proxy{server: server, upstream: &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: server.Address.String()}) },
		ErrorHandler: func(_ http.ResponseWriter, r *http.Request, _ error) { hangUp(r) },
		Transport:    transport, FlushInterval: -1, ErrorLog: silent,
	}}
	p.listener = httptest.NewUnstartedServer(p)
	p.listener.TLS, p.listener.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{certificate}}, true
	p.listener.Config.ErrorLog = silent
	p.listener.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connectionKey{}, conn)
	}
	p.listener.StartTLS()
	p.address = p.listener.Listener.Addr().(*net.TCPAddr).AddrPort()
	return p, nil
}

func (p *proxy) close() { _ = p.listener.Config.Close() } // Its own Close would wait for the watches.

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Cluster API shares a tenant's kubeconfig, and is not what is being tested.
	if agent := r.UserAgent(); !strings.HasPrefix(agent, "berth") && !strings.HasPrefix(agent, "csi-") {
		p.upstream.ServeHTTP(w, r)
		return
	}
	p.connections.Store(r.Context().Value(connectionKey{}), true)
	if r.URL.Query().Has("watch") {
		w = lagging{w, &p.watches}
	}
	if _, revoked := p.revoked.Load(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); revoked {
		refuse(w, http.StatusUnauthorized, metav1.StatusReasonUnauthorized)
	} else if current := p.current.Load(); current == nil || !(*current)(w, r, p.upstream) {
		p.upstream.ServeHTTP(w, r)
	}
}

// during applies a mischief for a while, unless another displaces it, and counts the requests that it strikes.
func (p *proxy) during(while time.Duration, struck *atomic.Int64, m mischief) {
	counted := mischief(func(w http.ResponseWriter, r *http.Request, server http.Handler) bool {
		hit := m(w, r, server)
		if hit {
			struck.Add(1)
		}
		return hit
	})
	p.current.Store(&counted)
	time.AfterFunc(while, func() { p.current.CompareAndSwap(&counted, nil) })
}

// holdWatches delays every event for a while.
func (p *proxy) holdWatches(while time.Duration) {
	go func() {
		p.watches.Lock()
		defer p.watches.Unlock()
		time.Sleep(while)
	}()
}

type lagging struct {
	http.ResponseWriter
	gate *sync.RWMutex
}

func (l lagging) Write(event []byte) (int, error) {
	l.gate.RLock()
	l.gate.RUnlock() //nolint:staticcheck // Passing the gate is all that is wanted.
	return l.ResponseWriter.Write(event)
}

func (l lagging) Unwrap() http.ResponseWriter { return l.ResponseWriter }

// cut ends Berth's connections, and with them its watches.
func (p *proxy) cut() {
	p.connections.Range(func(conn, _ any) bool {
		p.connections.Delete(conn)
		conn.(net.Conn).Close()
		return true
	})
}

func hangUp(r *http.Request) { r.Context().Value(connectionKey{}).(net.Conn).Close() }

func refuse(w http.ResponseWriter, code int, reason metav1.StatusReason) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // The caller may have gone.
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Reason: reason, Message: "the soak answers " + string(reason),
	})
}
