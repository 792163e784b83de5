package tenants

import (
	"context"
	"net/http"
	"sync"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/logged"
	"github.com/capi-berth/berth/internal/scheme"
)

// maxAnswer bounds an answer that is not a stream. It is held whole before any of it can be trimmed.
const maxAnswer = 64 << 20

// connection is the access to one tenant.
type connection struct {
	cluster   client.ObjectKey
	config    *rest.Config
	live      client.Client
	discovery *discovery.DiscoveryClient
	// streams has no timeout, and is for watches.
	streams *http.Client
	// lifetime and stop are set once the tenant has answered.
	lifetime context.Context
	stop     context.CancelFunc
	budget   budget

	mu      sync.Mutex
	watches map[scope]*watch
}

// newConnection makes no request.
func newConnection(cluster client.ObjectKey, config *rest.Config) (*connection, error) {
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	c := &connection{cluster: cluster, config: config, streams: &http.Client{Transport: boundedAnswers{transport}}, watches: map[scope]*watch{}}
	requests := &http.Client{Transport: c.streams.Transport, Timeout: requestTimeout}
	if c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, requests); err != nil {
		return nil, err
	}
	live, err := client.New(config, client.Options{Scheme: scheme.Scheme, HTTPClient: requests, Mapper: newMapper(c.discovery)})
	c.live = newPaced(logged.Client{Client: live, In: "tenant"})
	return c, err
}

type boundedAnswers struct{ next http.RoundTripper }

func (b boundedAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err == nil && !request.URL.Query().Has("watch") {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}
