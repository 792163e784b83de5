package csi_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// KubeVirt guards its write with a JSON patch test, and passes on the API server's answer if that fails.
func TestAHotplugRequestThatLosesToAnotherWriteOfTheVMIsRepeated(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	failingTest := client.RawPatch(types.JSONPatchType, []byte(`[{"op":"test","path":"/metadata/name","value":"another"}]`))
	lost, isStatus := errors.AsType[*apierrors.StatusError](cluster.Client.Patch(f.ctx, &kubevirtv1.VirtualMachine{ObjectMeta: f.meta("worker")}, failingTest))
	f.Expect(isStatus && apierrors.IsInvalid(lost)).To(BeTrue())
	lost.ErrStatus.APIVersion, lost.ErrStatus.Kind = "v1", "Status"
	var asked sync.Map
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if _, again := asked.LoadOrStore(r.URL.Path, true); again || r.Method != http.MethodPut {
			forward.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(lost.ErrStatus.Code))
		_ = json.NewEncoder(w).Encode(lost.ErrStatus)
	}})
	f.expectAttachAndDetach("worker")
}

func TestAHotplugRequestThatAdmissionRefusesIsNotRepeated(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	var requests atomic.Int32
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.Method == http.MethodPut {
			requests.Add(1)
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.Replace(body, []byte(`"scsi"`), []byte(`"sata"`), 1)))
		}
		forward.ServeHTTP(w, r)
	}})
	f.Expect(f.publish(f.create(storage.Replicated), "worker")).To(failWith(codes.FailedPrecondition, "sata"))
	f.Expect(requests.Load()).To(BeEquivalentTo(1))
}

func TestAnAttachThatAnotherProcessBeatsToTheVolumeWithdraws(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	f.neighbour().boot("rival")
	volume := f.create(storage.Replicated)
	raced := make(chan error, 1)
	race := sync.OnceFunc(func() { raced <- f.vms().AddVolume(f.ctx, "rival", legacyAttachment(volume)) })
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/addvolume") {
			race()
		}
		forward.ServeHTTP(w, r)
	}})
	f.Expect(f.publish(volume, "worker")).To(failWith(codes.FailedPrecondition, "a VM outside this cluster"))
	f.Expect(<-raced).To(Succeed())
	f.Expect(f.mentions("worker", volume)).To(BeEmpty())
}

func TestAnAttachThatIsBeatenAlsoWithdrawsARequestThatSeemedToFail(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	f.neighbour().boot("rival")
	volume := f.create(storage.Replicated)
	raced, underway := make(chan error, 1), make(chan *http.Request, 1)
	var asked atomic.Bool
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/addvolume") && !asked.Swap(true) {
			raced <- f.vms().AddVolume(f.ctx, "rival", legacyAttachment(volume))
			body, _ := io.ReadAll(r.Body)
			late := r.Clone(f.ctx)
			late.Body = io.NopCloser(bytes.NewReader(body))
			underway <- late
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		// The request arrives only once the controller has decided to try again.
		select {
		case late := <-underway:
			forward.ServeHTTP(httptest.NewRecorder(), late)
		default:
		}
		forward.ServeHTTP(w, r)
	}})
	f.Expect(f.publish(volume, "worker")).To(failWith(codes.FailedPrecondition, "a VM outside this cluster"))
	f.Expect(<-raced).To(Succeed())
	f.Expect(underway).To(BeEmpty())
	f.Expect(f.mentions("worker", volume)).To(BeEmpty())
}

func TestADeleteThatAChangeOfOwnerOvertakesDeletesNothing(t *testing.T) {
	f := parallel(t)
	volume := f.create(storage.Replicated)
	dv := &cdiv1.DataVolume{ObjectMeta: f.meta(volume.VolumeId)}
	handedOver := make(chan error, 1)
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.Method == http.MethodDelete {
			theirs := dv.DeepCopy()
			theirs.Labels = map[string]string{infrav1.ClusterID: "another"}
			handedOver <- cluster.Client.Patch(f.ctx, theirs, client.MergeFrom(dv))
		}
		forward.ServeHTTP(w, r)
	}})
	f.Expect(f.delete(volume)).To(Succeed())
	f.Expect(<-handedOver).To(Succeed())
	f.Expect(f.dataVolumes()).To(ConsistOf(HaveField("DeletionTimestamp", BeNil())))
}
