package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/subresources"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// plugTime stands for the start of an attachment Pod, which carries all of a VM's new volumes.
const plugTime = time.Second

// hotplug plays KubeVirt's part of an attach, which lasts from the request's arrival until a watch shows the volume Ready.
type hotplug struct {
	*world
	asked, ready stamps

	mu      sync.Mutex
	pending map[client.ObjectKey][]*kubevirtv1.AddVolumeOptions
}

func (h *hotplug) took(volume string) time.Duration {
	// The controller's watch may be ahead of ours.
	_, err := h.awaitAll("a volume to be Ready", &h.ready, []string{volume})
	h.must(err)
	return h.ready.of(volume).Sub(h.asked.of(volume))
}

func (w *world) playHotplug(ctx context.Context) (*hotplug, error) {
	h := &hotplug{world: w, pending: map[client.ObjectKey][]*kubevirtv1.AddVolumeOptions{}}
	pair, err := w.management.Authority.Serving(subresources.Service + "." + virt.Namespace + ".svc")
	if err != nil {
		return nil, err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	server := httptest.NewUnstartedServer(mux)
	server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{certificate}}, true
	server.StartTLS()
	context.AfterFunc(ctx, server.Close)

	if err := w.management.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: virt.Namespace}}); err != nil {
		return nil, err
	}
	routes := []subresources.Route{{Resource: "virtualmachines", Verb: "addvolume", Act: h.accept}}
	if err := subresources.Serve(ctx, w.management.Client, mux, routes, server.Listener.Addr().(*net.TCPAddr).AddrPort(), w.management.Authority.Cert); err != nil {
		return nil, err
	}
	apis, err := discovery.NewDiscoveryClientForConfig(w.management.Config)
	if err != nil {
		return nil, err
	}
	err = w.await("the subresource API", func() bool {
		_, err := apis.ServerResourcesForGroupVersion(subresources.GroupVersion)
		return err == nil
	})
	if err != nil {
		return nil, err
	}
	return h, follow(ctx, w.management.Config, &kubevirtv1.VirtualMachineInstance{}, func(vmi *kubevirtv1.VirtualMachineInstance) {
		for _, status := range vmi.Status.VolumeStatus {
			h.ready.stamp(status.Name)
		}
	}, nil)
}

func (h *hotplug) accept(_ context.Context, vm client.ObjectKey, body io.Reader) error {
	options := &kubevirtv1.AddVolumeOptions{}
	if err := json.NewDecoder(body).Decode(options); err != nil {
		return err
	}
	h.asked.stamp(options.Name)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pending[vm] = append(h.pending[vm], options); len(h.pending[vm]) == 1 {
		time.AfterFunc(plugTime, func() { h.must(h.plug(h.life, vm)) })
	}
	return nil
}

func (h *hotplug) plug(ctx context.Context, key client.ObjectKey) error {
	h.mu.Lock()
	requests := h.pending[key]
	delete(h.pending, key)
	h.mu.Unlock()

	c, vm, vmi := h.management.Client, &kubevirtv1.VirtualMachine{}, &kubevirtv1.VirtualMachineInstance{}
	for _, obj := range []client.Object{vm, vmi} {
		if err := c.Get(ctx, key, obj); err != nil {
			return err
		}
	}
	for _, add := range requests {
		request := kubevirtv1.VirtualMachineVolumeRequest{AddVolumeOptions: add}
		virt.ApplyRequest(&vm.Spec.Template.Spec, request)
		virt.ApplyRequest(&vmi.Spec, request)
		vmi.Status.VolumeStatus = append(vmi.Status.VolumeStatus,
			kubevirtv1.VolumeStatus{Name: add.Name, Phase: kubevirtv1.VolumeReady, HotplugVolume: &kubevirtv1.HotplugVolumeStatus{}})
	}
	if err := c.Update(ctx, vm); err != nil {
		return err
	}
	return c.Update(ctx, vmi)
}
