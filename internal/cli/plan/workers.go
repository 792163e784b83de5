package plan

import (
	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// worker is a subject that was placed, and whose machines would run a tenant's pods.
type worker struct {
	subject
	decision topology.Decision
}

// workersOf returns where a bridge's workers may run. A name or a namespace that the input leaves out matches any.
func workersOf(bridge *infrav1.StorageBridge, all []worker, hosts topology.Hosts) topology.Workers {
	agree := func(a, b string) bool { return a == "" || b == "" || a == b }
	found := topology.Workers{}
	for _, w := range all {
		if agree(w.object.GetNamespace(), bridge.Namespace) && agree(w.cluster, bridge.Spec.ClusterName) {
			found.Add(topology.Place{Region: w.decision.Region, Zone: w.decision.Zone}, hosts.Matching(w.decision.Spec(w.spec)))
		}
	}
	return found
}
