package machine_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestAnInfraClusterThatHangsInMidWriteDelaysNoOther(t *testing.T) {
	hung := setup(t)
	target, err := url.Parse(hung.Remote.Config.Host)
	hung.Expect(err).NotTo(HaveOccurred())
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(hung.Remote.Config)
	hung.Expect(err).NotTo(HaveOccurred())
	var writes atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			proxy.ServeHTTP(w, r)
			return
		}
		writes.Add(1)
		<-t.Context().Done()
	}))
	t.Cleanup(func() { _ = server.Config.Close() })
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "x", Clusters: map[string]*clientcmdapi.Cluster{"x": {Server: server.URL}}, Contexts: map[string]*clientcmdapi.Context{"x": {Cluster: "x"}},
	})
	hung.Expect(err).NotTo(HaveOccurred())
	hung.useExternalInfra(kubeconfig)
	hung.create()
	for i := range 2 * controllertest.Concurrency {
		hung.addSibling(fmt.Sprint("hung-", i))
	}
	hung.Eventually(writes.Load).Should(BeNumerically(">=", controllertest.Concurrency))

	healthy := setupIn(env.SerialFixture(t))
	healthy.create()
	healthy.boot()
	healthy.Expect(writes.Load()).To(BeEquivalentTo(controllertest.Concurrency), "a worker came free only as a write timed out")
}
