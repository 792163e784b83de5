package csi_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// wire stands between a controller and the infra cluster.
type wire struct {
	mu       sync.Mutex
	requests []string
	// intercept, if set, may answer a request itself.
	intercept testenv.Intercept
}

// restartBehind replaces the tenant's controller with one whose infra requests pass the wire.
func (f *tenant) restartBehind(w *wire) {
	config, err := clientcmd.BuildConfigFromFlags("", f.options.InfraKubeconfig)
	f.Expect(err).NotTo(HaveOccurred())
	proxy := testenv.NewProxy(f.t, config, func(out http.ResponseWriter, r *http.Request, forward http.Handler) {
		if !r.URL.Query().Has("watch") {
			w.mu.Lock()
			w.requests = append(w.requests, r.Method+" "+r.URL.Path)
			w.mu.Unlock()
		}
		if w.intercept != nil {
			w.intercept(out, r, forward)
		} else {
			forward.ServeHTTP(out, r)
		}
	})

	f.stop()
	f.Expect(os.WriteFile(f.options.InfraKubeconfig, proxy.Kubeconfig, 0o600)).To(Succeed())
	f.replica = f.start(f.options)
	f.Eventually(f.leads).Should(BeTrue())
}

func (w *wire) drain() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	requests := slices.Clone(w.requests)
	w.requests = nil
	return requests
}

func TestAnAttachPollsNothing(t *testing.T) {
	f, w := parallel(t), &wire{}
	f.boot("worker")
	f.restartBehind(w)
	volume := f.create(storage.Replicated)
	f.Expect(f.published()).To(HaveLen(1))
	w.drain()

	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(f.published()).To(HaveKeyWithValue(volume.VolumeId, HaveLen(1)))
	// No manager runs here, so the attach also has to lift the volume's unused mark.
	itsDataVolume := " .*/datavolumes/" + volume.VolumeId + "$"
	get, patch := MatchRegexp("^GET"+itsDataVolume), MatchRegexp("^PATCH"+itsDataVolume)
	// The last two end the volume's being fresh, which only a first attachment does.
	f.Expect(w.drain()).To(HaveExactElements(patch, get, HaveSuffix("/worker/addvolume"), get, patch))
}

func TestHotplugSurvivesAnswersThatAreLost(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.Method == http.MethodPut {
			w.WriteHeader(http.StatusBadGateway)
			w = httptest.NewRecorder()
		}
		forward.ServeHTTP(w, r)
	}})
	f.expectAttachAndDetach("worker")
}

func (f *tenant) expectAttachAndDetach(vm string) {
	volume := f.create(storage.Replicated)
	f.Expect(f.publish(volume, vm)).To(Succeed())
	f.Expect(f.mentions(vm, volume)).To(beAttached())
	f.Expect(f.unpublish(volume, vm)).To(Succeed())
	f.Expect(f.mentions(vm, volume)).To(BeEmpty())
}

func TestAFailedReadIsNeverTakenForAVolumeThatIsGone(t *testing.T) {
	f := parallel(t)
	volume := f.create(storage.Replicated)
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusInternalServerError)
	}})
	f.Expect(f.delete(volume)).To(failWith(codes.Unavailable, ""))
	f.Expect(f.unpublish(volume, "worker")).To(failWith(codes.Unavailable, ""))
	f.Expect(errorOf(f.published())).To(failWith(codes.Unavailable, ""))
	f.Expect(errorOf(f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{}))).To(failWith(codes.Unavailable, ""))
}

// A sidecar takes PermissionDenied for proof that nothing was made, and then never deletes it.
func TestACreateIsDeniedForGoodOnlyIfItMadeNothing(t *testing.T) {
	f := parallel(t)
	source := f.create(storage.Replicated)
	var answer atomic.Pointer[testenv.Intercept]
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if intercept := answer.Load(); intercept != nil && !r.URL.Query().Has("watch") {
			(*intercept)(w, r, forward)
		} else {
			forward.ServeHTTP(w, r)
		}
	}})
	onPost := func(code int, stored bool) *testenv.Intercept {
		return new(testenv.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			if r.Method != http.MethodPost {
				forward.ServeHTTP(w, r)
				return
			}
			if w.WriteHeader(code); stored {
				forward.ServeHTTP(httptest.NewRecorder(), r)
			}
		}))
	}
	denyAll := testenv.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) })
	volume, snapshot := claim(storage.Replicated), &csi.CreateSnapshotRequest{Name: "snapshot-1", SourceVolumeId: source.VolumeId}

	for kind, create := range map[string]func() error{
		"volume":   func() error { return f.tryCreate(volume) },
		"snapshot": func() error { return errorOf(f.CreateSnapshot(f.ctx, snapshot)) },
	} {
		answer.Store(onPost(http.StatusForbidden, false))
		f.Expect(create()).To(failWith(codes.PermissionDenied, "denied by the infra cluster"), kind)
		answer.Store(onPost(http.StatusBadGateway, true))
		f.Expect(create()).To(failWith(codes.Unavailable, ""), kind)
		answer.Store(&denyAll)
		f.Expect(create()).To(failWith(codes.Unavailable, "the infra cluster says"), kind)
		answer.Store(nil)
		f.Expect(create()).To(Succeed(), kind)
	}
}
