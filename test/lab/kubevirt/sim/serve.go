package sim

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/admission"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/subresources"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// serve runs the webhooks and the subresource API on one loopback port, until ctx ends.
func (s *Simulator) serve(ctx context.Context) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{subresources.Service + "." + virt.Namespace + ".svc"})
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	server := &http.Server{
		Handler:   mux,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}},
		ErrorLog:  slog.NewLogLogger(logr.ToSlogHandler(logr.FromContextOrDiscard(ctx)), slog.LevelInfo),
	}
	s.running.Go(func() { _ = server.ServeTLS(listener, "", "") }) // It returns when it is closed.
	context.AfterFunc(ctx, func() { _ = server.Close() })

	address := listener.Addr().(*net.TCPAddr).AddrPort()
	return errors.Join(
		(&subresources.API{Client: s.client}).Install(ctx, mux, address, certificate),
		(&admission.Webhooks{Client: s.client}).Install(ctx, mux, "https://"+address.String(), certificate),
	)
}

// awaitServing returns once the API server passes requests on to the subresource API and the webhooks.
func awaitServing(ctx context.Context, config *rest.Config) error {
	apis, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	c, err := client.New(config, client.Options{Scheme: scheme.Scheme})
	if err != nil {
		return err
	}
	var unavailable, refusal error
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		_, unavailable = apis.ServerResourcesForGroupVersion(subresources.GroupVersion)
		empty := &cdiv1.DataVolume{ObjectMeta: metav1.ObjectMeta{Namespace: virt.Namespace, Name: "probe"}}
		refusal = c.Create(ctx, empty, client.DryRunAll)
		return unavailable == nil && apierrors.IsInvalid(refusal), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the API server to reach the simulator: %w", errors.Join(err, unavailable, refusal))
	}
	return nil
}
