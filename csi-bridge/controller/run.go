package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/infracluster"
)

const (
	// answerTime is kept back from a call's deadline, so that the caller hears the cause rather than its own timeout.
	answerTime = time.Second
	// readyTimeout is under a kubelet probe's default timeout.
	readyTimeout = 800 * time.Millisecond
)

// Run serves until ctx ends or the lease is lost.
func Run(ctx context.Context, o Options) error {
	config := &configFile{path: o.ConfigFile}
	if _, err := config.read(); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	store, err := o.openStore(ctx, stop)
	if err != nil {
		return err
	}
	tenant, err := followKubeconfig(o.TenantKubeconfig, stop)
	if err != nil {
		return err
	}
	lease, err := newLease(tenant, o.LeaseNamespace, o.LeaseHolder)
	if err != nil {
		return err
	}
	// As in the infra cluster, the sidecars' workers bound the requests.
	tenant.QPS = -1
	tenantClient, err := corev1client.NewForConfig(tenant)
	if err != nil {
		return err
	}
	attachments, err := newAttachments(tenant)
	if err != nil {
		return err
	}
	listener, err := driver.Listen(o.Endpoint)
	if err != nil {
		return err
	}

	svc := &service{backend: store, tenant: tenantClient, namespace: o.InfraNamespace, config: config}
	metrics := newMetrics(lease.held, attachments)
	server := driver.NewServer(klog.FromContext(ctx), metrics.observe, lease.guard, answerInTime)
	csi.RegisterIdentityServer(server, identity{lease: lease})
	csi.RegisterControllerServer(server, svc)

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return driver.Serve(running, server, listener) })
	group.Go(func() error { return lease.hold(running, attachments.follow) })
	if o.HTTPAddress != "" {
		group.Go(func() error { return serveHTTP(running, o.HTTPAddress, svc, metrics) })
	}
	err = group.Wait()
	if cause := context.Cause(ctx); errors.Is(cause, errServerChanged) {
		return cause
	}
	return err
}

func (o Options) openStore(ctx context.Context, stop func(error)) (*volumes.Store, error) {
	config, err := rest.InClusterConfig()
	if o.InfraKubeconfig != "" {
		config, err = followKubeconfig(o.InfraKubeconfig, stop)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting to the infra cluster: %w", err)
	}
	// The sidecars' workers bound the requests, and the API server's own fairness protects it.
	config.QPS = -1
	conn, err := infracluster.Open(ctx, config, o.InfraNamespace)
	if err != nil {
		return nil, err
	}
	return volumes.New(conn, volumes.Owner{
		ClusterID: o.ClusterID, ClusterName: o.ClusterName, ClusterNamespace: o.ClusterNamespace,
		LegacyLabels: o.LegacyLabels, Prefix: o.VolumePrefix,
	})
}

func answerInTime(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(answerTime, time.Until(deadline)/4)))
		defer cancel()
	}
	return handler(ctx, request)
}

func serveHTTP(ctx context.Context, address string, svc *service, metrics *metrics) error {
	mux := http.NewServeMux()
	mux.Handle(MetricsPath, promhttp.HandlerFor(metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc(HealthPath, func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc(ReadyPath, func(w http.ResponseWriter, r *http.Request) {
		if err := svc.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// ready checks the policy file and the watches. It makes no request.
func (s *service) ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	_, configErr := s.config.read()
	_, volumesErr := s.backend.List(ctx)
	_, vmsErr := s.backend.CachedUsers(ctx)
	return errors.Join(configErr, volumesErr, vmsErr)
}
