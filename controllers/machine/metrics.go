package machine

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

var (
	provisioningTime = promauto.With(metrics.Registry).NewHistogram(prometheus.HistogramOpts{
		Name: "berth_machine_provisioning_seconds",
		Help: "Time from creating a machine's VM to its first running.",
		// From a cached container disk to an import of half an hour.
		Buckets: prometheus.ExponentialBuckets(2, 2, 11),
	})
	topologyOutcomes = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "berth_topology_decisions_total",
		Help: "Machines placed, by the label that they got, and machines held up, by the reason.",
	}, []string{"outcome"})
)

// A series that first appears at 1 shows no increase, so those that alerts watch start at 0.
func init() {
	for _, outcome := range []string{topology.ReasonConflict, topology.ReasonImmediateBinding, topology.ReasonInvalidTemplate} {
		topologyOutcomes.WithLabelValues(outcome)
	}
}

func (p *pass) timeProvisioning(state vms.State) {
	// A VM older than its machine came with clusterctl move, and was timed where it began.
	if created := state.VM.CreationTimestamp; !created.Before(&p.machine.CreationTimestamp) {
		p.report.AfterSave(func() { provisioningTime.Observe(p.Clock.Since(created.Time).Seconds()) })
	}
}

func countPlacement(placement record.Placement) {
	outcome := "Unlabelled"
	switch {
	case len(placement.Denied) > 0:
		outcome = infrav1.ReasonPermissionDenied
	case placement.Zone != "":
		outcome = "Zone"
	case placement.Region != "":
		outcome = "RegionOnly"
	}
	topologyOutcomes.WithLabelValues(outcome).Inc()
}

// countRefusal counts a machine once for each reason that holds it up, however often it is reconciled.
func (p *pass) countRefusal(err error) {
	cause, last := problem.As(err), meta.FindStatusCondition(p.machine.Status.Conditions, infrav1.TopologyResolvedCondition)
	if infracluster.IsVerdict(err) && (last == nil || last.Reason != cause.Reason) {
		p.report.AfterSave(topologyOutcomes.WithLabelValues(cause.Reason).Inc)
	}
}
