package csi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"kubevirt.io/client-go/kubevirt"

	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/csi-bridge/driver"
)

func TestSubresourceCallsMatchKubeVirtsClientOnTheWire(t *testing.T) {
	type request struct{ Method, URI, ContentType, Accept, Body string }
	g, ctx, sent := NewWithT(t), t.Context(), make(chan request, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short read shows as a difference.
		sent <- request{r.Method, r.RequestURI, r.Header.Get("Content-Type"), r.Header.Get("Accept"), string(body)}
		w.WriteHeader(http.StatusAccepted)
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL}
	official, err := kubevirt.NewForConfig(config)
	g.Expect(err).NotTo(HaveOccurred())
	ours, err := disks.NewSubresources(config, server.Client(), "infra")
	g.Expect(err).NotTo(HaveOccurred())
	expectAlike := func(errs ...error) {
		t.Helper()
		g.Expect(errs).To(HaveEach(Succeed()))
		g.Expect(<-sent).To(Equal(<-sent))
	}

	vms, vmis := official.KubevirtV1().VirtualMachines("infra"), official.KubevirtV1().VirtualMachineInstances("infra")
	add := legacyAttachment(&csi.Volume{VolumeId: "pvc-1", VolumeContext: map[string]string{driver.SerialKey: "serial"}})
	remove := &kubevirtv1.RemoveVolumeOptions{Name: "pvc-1"}
	expectAlike(ours.AddVolume(ctx, "worker", add), vms.AddVolume(ctx, "worker", add))
	expectAlike(ours.RemoveVolume(ctx, "worker", "pvc-1"), vms.RemoveVolume(ctx, "worker", remove))
	expectAlike(ours.RemoveInstanceVolume(ctx, "worker", "pvc-1"), vmis.RemoveVolume(ctx, "worker", remove))
	expectAlike(ours.Restart(ctx, "worker"), vms.Restart(ctx, "worker", &kubevirtv1.RestartOptions{}))
}
