package csi_test

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// stall is an infra API server that leaves the requests of one method unanswered.
type stall struct {
	method atomic.Value
	caught atomic.Bool
}

func (s *stall) intercept(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	if s.method.Load() != r.Method || r.URL.Query().Has("watch") {
		forward.ServeHTTP(w, r)
		return
	}
	s.caught.Store(true)
	// A server sees its client leave only once it has read the body.
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func TestNoCallTakesItsDeadlineForSuccess(t *testing.T) {
	f, infra := parallel(t), &stall{}
	f.boot("worker")
	f.restartBehind(&wire{intercept: infra.intercept})
	request, snapshot := claim(storage.Replicated, sized(8<<20)), "snapshot-"+string(uuid.NewUUID())
	volume := &csi.Volume{VolumeId: request.Name}

	// The calls make up one volume's life. Each is stalled at every kind of request that it makes, and then repeated.
	for _, step := range []struct {
		name    string
		methods []string
		call    func(*tenant) error
	}{
		{"CreateVolume", []string{"GET", "POST", "PATCH"}, func(f *tenant) error { return f.tryCreate(request) }},
		{"ValidateVolumeCapabilities", []string{"GET"}, func(f *tenant) error {
			return errorOf(f.ValidateVolumeCapabilities(f.ctx, &csi.ValidateVolumeCapabilitiesRequest{
				VolumeId: volume.VolumeId, VolumeCapabilities: request.VolumeCapabilities,
			}))
		}},
		{"ControllerPublishVolume", []string{"PATCH", "GET", "PUT"}, func(f *tenant) error { return f.publish(volume, "worker") }},
		{"ControllerExpandVolume", []string{"GET", "PATCH"}, func(f *tenant) error { return errorOf(f.expand(volume, 16<<20)) }},
		{"CreateSnapshot", []string{"GET", "POST"}, func(f *tenant) error {
			return errorOf(f.CreateSnapshot(f.ctx, &csi.CreateSnapshotRequest{Name: snapshot, SourceVolumeId: volume.VolumeId}))
		}},
		{"ListSnapshots", []string{"GET"}, func(f *tenant) error { return errorOf(f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{})) }},
		{"DeleteSnapshot", []string{"GET", "DELETE"}, func(f *tenant) error { return f.deleteSnapshot(snapshot) }},
		{"ControllerUnpublishVolume", []string{"GET", "PUT"}, func(f *tenant) error { return f.unpublish(volume, "worker") }},
		{"DeleteVolume", []string{"GET", "DELETE"}, func(f *tenant) error { return f.delete(volume) }},
	} {
		for _, method := range step.methods {
			infra.caught.Store(false)
			infra.method.Store(method)
			// On a busy machine the deadline may pass before the request is made.
			f.Eventually(func() bool {
				f.Expect(f.hurried(step.call)()).To(Or(failWith(codes.DeadlineExceeded, ""), failWith(codes.Aborted, "")), "%s at %s", step.name, method)
				return infra.caught.Load()
			}).Should(BeTrue(), "%s at %s", step.name, method)
		}
		infra.method.Store("")
		f.Eventually(func() error { return step.call(f) }).Should(Succeed(), step.name)
	}
	f.Expect(f.dataVolumes()).To(ConsistOf(HaveField("Name", "worker-root")))
	f.Eventually(f.infraSnapshots).Should(BeEmpty())
}

func TestAListingThatTheWatchCannotGiveInTimeIsNotEmpty(t *testing.T) {
	f := parallel(t)
	f.restartBehind(&wire{intercept: func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }})
	f.Expect(f.hurried(func(f *tenant) error { return errorOf(f.published()) })()).To(failWith(codes.DeadlineExceeded, ""))
}
