package machine_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/testenv"
)

type hangs struct{ begun, ended atomic.Int32 }

// hangingOnWrites returns a kubeconfig for a server under which reads pass and writes get no answer.
func (f *fixture) hangingOnWrites(s *testenv.Server) ([]byte, *hangs) {
	writes := &hangs{}
	return testenv.NewProxy(f.T, s.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodGet {
			server.ServeHTTP(w, r)
			return
		}
		writes.begun.Add(1)
		defer writes.ended.Add(1)
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice a client that gives up.
		<-r.Context().Done()
	}).Kubeconfig, writes
}

func TestAClusterThatHangsInMidWriteDelaysNoOther(t *testing.T) {
	for role, server := range map[string]*testenv.Server{"an infra cluster": env.Infra, "a tenant": env.Tenant} {
		t.Run(role, func(t *testing.T) {
			hung := setupIn(env.SerialFixture(t))
			kubeconfig, writes := hung.hangingOnWrites(server)
			held := controllertest.Concurrency
			if server == env.Infra {
				hung.useExternalInfra(kubeconfig)
				held /= 2 // No machine gets its VM.
			} else {
				hung.tenantKubeconfig = kubeconfig
			}
			hung.create()
			for i := range 2 * controllertest.Concurrency {
				hung.Tenant.Create(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: hung.addSibling(fmt.Sprint("hung-", i)).Name}})
			}

			// A write that times out frees a worker, and so spoils an attempt.
			hung.Eventually(func() (spoilt int32) {
				var ended int32
				hung.Eventually(func() int32 {
					ended = writes.ended.Load()
					return writes.begun.Load() - ended
				}).Should(BeNumerically(">=", held))
				healthy := setupIn(env.SerialFixture(t))
				healthy.create()
				healthy.boot()
				return writes.ended.Load() - ended
			}, 3*time.Minute).Should(BeZero(), "another cluster's machine came up only as writes timed out")
		})
	}
}

func TestABurstOfNewMachinesDelaysNoneThatHasItsVM(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	var waiting, timedOut atomic.Int32
	admitted := make(chan struct{})
	f.useExternalInfra(testenv.NewProxy(t, f.Infra.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.Method == http.MethodPost && bytes.Contains(body, []byte("burst-")) {
			waiting.Add(1)
			select {
			case <-admitted:
			case <-r.Context().Done():
				timedOut.Add(1)
			}
		}
		server.ServeHTTP(w, r)
	}).Kubeconfig)
	f.create()
	f.awaitVM()
	var burst []*infrav1.KubevirtMachine
	for i := range 2 * controllertest.Concurrency {
		burst = append(burst, f.addSibling(fmt.Sprint("burst-", i)))
	}
	f.Eventually(waiting.Load).Should(BeNumerically(">=", controllertest.Concurrency/2))

	f.boot()
	f.Expect(timedOut.Load()).To(BeZero(), "the machine was reported only as writes timed out")

	close(admitted)
	for _, machine := range burst {
		f.Eventually(controllertest.Read(f.Fixture, f.Management, machine)).Should(HaveField("Spec.ProviderID", "kubevirt://"+machine.Name))
	}
}
