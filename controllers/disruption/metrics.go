package disruption

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/fencing"
)

var evacuations = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "berth_evacuations_total",
	Help: "Evacuations of machines from drained hosts, by outcome. One that is blocked counts again when it ends.",
}, []string{"outcome"})

const outcomeBlocked = "blocked"

// outcomes are the steps that count. A remediation counts when it is asked for, as it ends with the machine.
var outcomes = map[record.Step]string{
	record.Migrated:    "migrated",
	record.Restarted:   "restarted",
	record.Remediating: "remediated",
	record.Interrupted: "interrupted",
}

// exposeOutcomes starts every series at zero, or an alert on its increase would miss the first.
func exposeOutcomes() {
	evacuations.WithLabelValues(outcomeBlocked)
	for _, outcome := range outcomes {
		evacuations.WithLabelValues(outcome)
	}
}

func count(step record.Step) {
	if outcome, ok := outcomes[step]; ok {
		evacuations.WithLabelValues(outcome).Inc()
	}
}

var doubts = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "berth_machine_waiting_for_fencing",
	Help: "1 while a machine's guest is out of reach and may still write. Power the host off, and taint it node.kubernetes.io/out-of-service.",
}, []string{"namespace", "cluster", "machine", "host", "reason"})

// countDoubt keeps a series only while the machine has a doubted guest.
func countDoubt(machine client.ObjectKey, cluster string, doubted *record.Guest) {
	doubts.DeletePartialMatch(prometheus.Labels{"namespace": machine.Namespace, "machine": machine.Name})
	if doubted != nil {
		doubts.WithLabelValues(machine.Namespace, cluster, machine.Name, fencing.Awaited(*doubted), doubted.Doubt).Set(1)
	}
}
