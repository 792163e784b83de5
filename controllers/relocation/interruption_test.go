package relocation_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

// crash lets a number of writes take effect, and loses the answer to the last. No write follows until it is over.
type crash struct {
	mu   sync.Mutex
	left int
	over bool
	made []string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

var errCrashed = errors.New("the manager has crashed")

func (c *crash) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		if request.Method == http.MethodGet {
			return next.RoundTrip(request)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.left == 0 && !c.over {
			return nil, errCrashed
		}
		response, err := next.RoundTrip(request)
		// How often these are written depends on timing, and nothing is decided from them.
		idle := strings.HasSuffix(request.URL.Path, "/status") || strings.Contains(request.URL.Path, "/events") || request.URL.Query().Has("dryRun")
		if err != nil || idle || c.over || response.StatusCode >= http.StatusMultipleChoices {
			return response, err
		}
		c.made = append(c.made, request.Method+" "+request.URL.Path)
		if c.left--; c.left == 0 {
			return nil, errors.Join(errCrashed, response.Body.Close())
		}
		return response, nil
	})
}

func (c *crash) happened() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.left == 0
}

func (c *crash) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = true
}

func TestACrashAfterAnyWriteEndsWithOneOwnerAndABoundClaim(t *testing.T) {
	t.Parallel()
	writes := []string{"selection", "hold", "handover", "volume", "departure", "namespace", "claim", "managed fields", "policy", "outcome", "release", "finalizer"}
	for n, write := range writes {
		t.Run(fmt.Sprint(n+1, " ", write), func(t *testing.T) {
			f := newFixture(t)
			data, c := f.provision("data"), &crash{left: n + 1}
			f.setKubeconfig(f.green, f.proxy(f.green.Server, c.wrap))
			stop := f.start(c.wrap)
			r := f.request("move", f.blue, f.green)
			f.Eventually(c.happened).Should(BeTrue())
			stop()
			t.Log("crashed after", c.made)

			handedOver := f.tenancy(data).Cluster == f.green.Cluster()
			f.Expect(handedOver).To(Equal(n >= 2), "only the handover changes the owner")
			f.Expect(f.tenancy(data).Move != nil).To(Equal(n >= 1 && n < 10), "the volume is held from the reservation to the release")
			if n >= 3 {
				pv, err := f.pvIn(f.green, data)()
				f.Expect(err).NotTo(HaveOccurred())
				retained := pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
				f.Expect(retained).To(Equal(n < 8))
			}
			f.Edit(f.Management, r, func() { r.Status = infrav1.VolumeRelocationStatus{} })
			released := len(r.Finalizers) == 0
			f.Expect(released).To(Equal(n == len(writes)-1), "the list names every write")

			c.end()
			f.start(nil)
			f.Await(r, ready, infrav1.ReasonMoved)
			f.Expect(f.tenancy(data)).To(And(belongTo(f.green), Not(beHeld())))
			f.Expect(f.claimIn(f.green, "data")()).To(And(beBoundTo(data), HaveField("Labels", data.claim.Labels)))
			f.Expect(f.pvIn(f.green, data)()).To(HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimDelete))
		})
	}
}

func TestAPodThatGoesBeforeItsWatchBeginsHoldsUpNothing(t *testing.T) {
	f := newFixture(t)
	f.provision("data")
	pod, gone := f.use(f.blue), make(chan struct{})
	f.setKubeconfig(f.blue, f.proxy(f.blue.Server, func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.URL.Path == "/api/v1/pods" {
				select {
				case <-gone:
				case <-request.Context().Done():
				}
			}
			return next.RoundTrip(request)
		})
	}))
	f.start(nil)
	r := f.request("move", f.blue, f.green)
	f.Await(r, ready, infrav1.ReasonSourceInUse, "db-0")
	// The request's own writes wake it for a moment longer.
	f.Consistently(controllertest.Read(f.Fixture, f.Management, r)).Should(HaveField("Status.Progress", "0/1"))
	f.Delete(f.blue.Server, pod)
	close(gone)
	f.Await(r, ready, infrav1.ReasonMoved)
}

func TestOfTwoRacingRequestsOneGetsEveryVolume(t *testing.T) {
	f := setup(t)
	data, logs, red := f.provision("data"), f.provision("logs"), f.tenant("red", f.Tenant)
	pod := f.use(f.blue)
	requests := map[*tenant]*infrav1.VolumeRelocation{f.green: f.request("a", f.blue, f.green, f.selector), red: f.request("b", f.blue, red, f.selector)}
	for _, r := range requests {
		f.Await(r, ready, infrav1.ReasonSourceInUse)
	}
	f.Delete(f.blue.Server, pod)

	winners := map[string]*tenant{}
	for target, r := range requests {
		f.Eventually(controllertest.Read(f.Fixture, f.Management, r)).Should(HaveField("Status.Claims", HaveEach(
			HaveField("Phase", BeElementOf(infrav1.PhaseMoved, infrav1.PhaseFailed)))))
		winners[meta.FindStatusCondition(r.Status.Conditions, ready).Reason] = target
	}
	f.Expect(winners).To(And(HaveKey(infrav1.ReasonMoved), HaveKey(infrav1.ReasonTaken)))
	for _, v := range []*volume{data, logs} {
		f.Expect(f.tenancy(v)).To(And(belongTo(winners[infrav1.ReasonMoved]), Not(beHeld())))
	}
}

func TestARequestDeletedBeforeTheHandoverLeavesTheVolumeAsItWas(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	before := f.tenancy(data)
	f.use(f.blue)
	r := f.request("move", f.blue, f.green)
	f.Await(r, ready, infrav1.ReasonSourceInUse)
	f.Expect(f.tenancy(data)).To(beHeld())

	f.Delete(f.Management, f.green.cluster, f.green.bridge)
	f.Await(r, ready, infrav1.ReasonWaitingForCluster, "delete this request")
	f.Delete(f.Management, r)
	f.AwaitGone(f.Management, r)
	f.Expect(f.tenancy(data)).To(Equal(before))
}

// halfway returns a request that has handed the volume over, and waits for the detach.
func (f *fixture) halfway(v *volume) (r *infrav1.VolumeRelocation, unplug func()) {
	unplug = f.plug(f.blue, v)
	r = f.request("move", f.blue, f.green, failover)
	f.Await(r, ready, infrav1.ReasonWaitingForDetach)
	return r, unplug
}

func TestARequestDeletedAfterTheHandoverFinishesFirst(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	r, unplug := f.halfway(data)
	f.Delete(f.Management, r)
	unplug()
	f.AwaitGone(f.Management, r)
	f.Expect(f.claimIn(f.green, "data")()).To(beBoundTo(data))
	f.Expect(f.tenancy(data)).To(And(belongTo(f.green), Not(beHeld())))
}

func TestAVolumeAbandonedAtAConflictStaysHeldForTheNextRequest(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	r, unplug := f.halfway(data)
	own := f.newClaim("data")
	own.Spec.VolumeName = "elsewhere"
	f.green.Create(t, f.appNamespace(), own)
	unplug()
	f.Await(r, ready, infrav1.ReasonTargetConflict)
	f.Delete(f.Management, r)
	f.AwaitGone(f.Management, r)
	f.Expect(f.tenancy(data)).To(And(belongTo(f.green), beHeld()))

	f.Delete(f.green.Server, own)
	f.move("again", f.blue, f.green)
	f.Expect(f.claimIn(f.green, "data")()).To(beBoundTo(data))
	f.Expect(f.tenancy(data)).NotTo(beHeld())
}

func TestAFailoverRescuesAVolumeWhoseTargetWasLostHalfway(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	r, unplug := f.halfway(data)
	f.Delete(f.Management, f.green.cluster, f.green.bridge)
	f.AwaitGone(f.Management, f.green.cluster)

	back := f.request("back", f.green, f.blue)
	f.Await(back, ready, infrav1.ReasonTaken, "waiting for VolumeRelocation move")
	f.Edit(f.Management, back, func() { failover(&back.Spec) })
	f.Await(back, ready, infrav1.ReasonWaitingForDetach)
	unplug()
	f.Await(back, ready, infrav1.ReasonMoved)
	f.Await(r, ready, infrav1.ReasonTaken)
	f.Expect(f.tenancy(data)).To(And(belongTo(f.blue), Not(beHeld())))
}
