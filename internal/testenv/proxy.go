package testenv

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Intercept decides what becomes of a request. It may pass it on to the server.
type Intercept func(w http.ResponseWriter, r *http.Request, server http.Handler)

// Proxy is a way to an API server that a test controls. Its callers need no credential.
type Proxy struct {
	*httptest.Server
	Kubeconfig []byte
}

// NewProxy returns a proxy that acts as the user of config, until the test ends.
func NewProxy(t testing.TB, config *rest.Config, intercept Intercept) *Proxy {
	t.Helper()
	upstream, err := url.Parse(config.Host)
	if err != nil {
		t.Fatal(err)
	}
	server := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	if server.Transport, err = rest.TransportFor(config); err != nil {
		t.Fatal(err)
	}
	p := &Proxy{Server: httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, server) }))}
	t.Cleanup(func() { _ = p.Config.Close() }) // Its own Close would wait for the watches.
	p.Kubeconfig, err = clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "proxy",
		Contexts:       map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"proxy": {Server: p.URL}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return p
}
