package controller

import (
	"context"
	"path"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

type metrics struct {
	registry *prometheus.Registry
	calls    *prometheus.HistogramVec
	inFlight *prometheus.GaugeVec
}

func newMetrics(leading func() bool, attachments *attachments) *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		calls: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "berth_csi_call_duration_seconds",
			Help:    "How long CSI calls took, by method and gRPC code.",
			Buckets: []float64{0.01, 0.05, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 180},
		}, []string{"method", "code"}),
		inFlight: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "berth_csi_calls_in_flight",
			Help: "CSI calls that have not been answered yet, by method.",
		}, []string{"method"}),
	}
	leader := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "berth_csi_leader",
		Help: "1 while this copy of the controller holds the lease.",
	}, func() float64 {
		if leading() {
			return 1
		}
		return 0
	})
	m.registry.MustRegister(m.calls, m.inFlight, leader, attachments, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) observe(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	method, start := path.Base(info.FullMethod), time.Now()
	m.inFlight.WithLabelValues(method).Inc()
	defer m.inFlight.WithLabelValues(method).Dec()
	response, err := handler(ctx, request)
	m.calls.WithLabelValues(method, status.Code(err).String()).Observe(time.Since(start).Seconds())
	return response, err
}
