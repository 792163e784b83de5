package csi_test

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

var attachmentGauge = regexp.MustCompile(`(?m)^berth_csi_attachment.*_(waiting|seconds)\{operation="(\w+)"\} (.+)$`)

// attachmentGauges gives the copy an HTTP address, and returns a function that reads keys such as "attach waiting" and "attach seconds".
func (f *tenant) attachmentGauges(options *controller.Options) func(Gomega) map[string]float64 {
	address, err := controlplane.FreeAddress(controlplane.Loopback)
	f.Expect(err).NotTo(HaveOccurred())
	options.HTTPAddress = address.String()
	return func(g Gomega) map[string]float64 {
		response, err := http.Get("http://" + address.String() + controller.MetricsPath)
		g.Expect(err).NotTo(HaveOccurred())
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		g.Expect(err).NotTo(HaveOccurred())
		gauges := map[string]float64{}
		for _, match := range attachmentGauge.FindAllStringSubmatch(string(body), -1) {
			gauges[match[2]+" "+match[1]], err = strconv.ParseFloat(match[3], 64)
			g.Expect(err).NotTo(HaveOccurred())
		}
		return gauges
	}
}

// No attacher runs here, so no call is ever in flight.
func TestAttachmentsThatWaitAreReportedByTheLeaderAlsoAfterATakeover(t *testing.T) {
	var leader func(Gomega) map[string]float64
	f := parallel(t, func(f *tenant) { leader = f.attachmentGauges(&f.options) })
	options := f.options
	standby := f.attachmentGauges(&options)
	f.start(options)
	idle := Equal(map[string]float64{"attach waiting": 0, "attach seconds": 0, "detach waiting": 0, "detach seconds": 0})
	waiting := func(attaches, detaches float64) OmegaMatcher {
		return And(HaveKeyWithValue("attach waiting", attaches), HaveKeyWithValue("detach waiting", detaches))
	}
	attachment := func(name, driver string) *storagev1.VolumeAttachment {
		obj := &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: f.namespace + "-" + name, Finalizers: []string{"example.com/attacher"}},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: "worker", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
		}
		f.add(obj)
		return obj
	}
	setStatus := func(obj *storagev1.VolumeAttachment, status storagev1.VolumeAttachmentStatus) {
		obj.Status = status
		f.Expect(cluster.Client.Status().Update(f.ctx, obj)).To(Succeed())
	}
	f.Eventually(leader).Should(idle)

	attachment("foreign", "example.com")
	ours := attachment("ours", infrav1.CSIDriverName)
	f.Eventually(leader).Should(waiting(1, 0))
	f.Eventually(standby).Should(BeEmpty())

	f.stop()
	age := time.Since(ours.CreationTimestamp.Time).Seconds()
	f.Eventually(standby).Should(waiting(1, 0))
	f.Expect(standby(f)).To(HaveKeyWithValue("attach seconds", BeNumerically(">=", age)))

	setStatus(ours, storagev1.VolumeAttachmentStatus{Attached: true})
	f.Eventually(standby).Should(idle)
	setStatus(ours, storagev1.VolumeAttachmentStatus{Attached: true, AttachError: &storagev1.VolumeError{Message: "the disk is gone"}})
	f.Eventually(standby).Should(waiting(1, 0))

	f.Expect(cluster.Client.Delete(f.ctx, ours)).To(Succeed())
	f.Eventually(standby).Should(And(waiting(0, 1), HaveKeyWithValue("detach seconds", BeNumerically(">", 0))))
	f.Expect(cluster.Client.Patch(f.ctx, ours, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))).To(Succeed())
	f.Eventually(standby).Should(idle)
}
