package controller

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/capi-berth/berth/internal/version"
)

var errServerChanged = errors.New("a kubeconfig has changed its server")

// credential sends each request with what a kubeconfig file holds by then. client-go itself follows the token and
// certificate files that a kubeconfig names, but not the kubeconfig.
type credential struct {
	path, server string
	// stop ends the process, whose watches and lease mean nothing on another server.
	stop func(error)

	mu        sync.Mutex
	modified  time.Time
	transport http.RoundTripper
}

// followKubeconfig returns a configuration that stays valid while the file is renewed in place.
func followKubeconfig(path string, stop func(error)) (*rest.Config, error) {
	c := &credential{path: path, stop: stop}
	if _, err := c.current(); err != nil {
		return nil, err
	}
	return &rest.Config{Host: c.server, Transport: c, UserAgent: "berth-csi-controller/" + version.String()}, nil
}

func (c *credential) RoundTrip(request *http.Request) (*http.Response, error) {
	transport, err := c.current()
	if err != nil {
		return nil, err
	}
	return transport.RoundTrip(request)
}

func (c *credential) current() (http.RoundTripper, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, err := os.Stat(c.path)
	if err != nil {
		return nil, err
	}
	if c.transport != nil && info.ModTime().Equal(c.modified) {
		return c.transport, nil
	}
	config, err := c.load()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", c.path, err)
	}
	if c.server != "" && config.Host != c.server {
		err := fmt.Errorf("%w: %s named %s and now names %s", errServerChanged, c.path, c.server, config.Host)
		c.stop(err)
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", c.path, err)
	}
	utilnet.CloseIdleConnectionsFor(c.transport)
	c.server, c.modified, c.transport = config.Host, info.ModTime(), transport
	return transport, nil
}

// load never falls back to the pod's own cluster, as client-go's usual loader does for an empty file.
func (c *credential) load() (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: c.path}).Load()
	if err != nil {
		return nil, err
	}
	return clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}
