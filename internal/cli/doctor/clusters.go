package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/site"
)

// checkClusters repeats what the controllers have found, whose messages name their own remedies.
func (e *examination) checkClusters(ctx context.Context, o *objects) {
	for i := range o.clusters.Items {
		cluster := &o.clusters.Items[i]
		name := cmp.Or(site.ClusterName(cluster), cluster.Name)
		e.subject = fmt.Sprintf("Cluster %s/%s", cluster.Namespace, name)
		e.checkTenantVersions(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: name})
		before, bridged := len(e.findings), false
		var troubled tally
		troubled.add("KubevirtCluster", cluster.Name, cluster.Status.Conditions)
		for _, machine := range o.machines.Items {
			if machine.Namespace == cluster.Namespace && machine.Labels[clusterv1.ClusterNameLabel] == name {
				troubled.add("KubevirtMachine", machine.Name, machine.Status.Conditions)
			}
		}
		for _, bridge := range o.bridges.Items {
			if bridge.Namespace != cluster.Namespace || bridge.Spec.ClusterName != name {
				continue
			}
			if bridged = true; len(bridge.Status.Conditions) == 0 {
				e.found(Broken, "nothing has reconciled StorageBridge "+bridge.Name, "check that the manager runs, with storagebridge among its --controllers")
			}
			troubled.add("StorageBridge", bridge.Name, bridge.Status.Conditions)
		}
		for _, t := range troubled.order {
			text := fmt.Sprintf("%s: %s is false (%s)", naming(t.kind, troubled.names[t]), t.condition, t.reason)
			e.found(t.severity, text, cmp.Or(t.message, "see its Events"))
		}
		if !bridged {
			e.found(Warning, "the tenant gets no StorageClasses", "create a StorageBridge with spec.clusterName: "+name)
		}
		if len(e.findings) == before {
			e.fine("the cluster, its machines and its bridge report no trouble")
		}
	}
}

// trouble is a false condition, less the name of the object that has it.
type trouble struct {
	kind, condition, reason, message string
	severity                         Severity
}

// tally gathers the objects that have the same trouble, as all the machines of one template tend to.
type tally struct {
	order []trouble
	names map[trouble][]string
}

// add takes each of an object's reasons once. Only what keeps it from being ready is broken.
func (t *tally) add(kind, name string, conditions []metav1.Condition) {
	if t.names == nil {
		t.names = map[trouble][]string{}
	}
	ready := meta.FindStatusCondition(conditions, clusterv1.ReadyCondition)
	var seen []string
	for _, c := range conditions {
		if c.Status != metav1.ConditionFalse || c.Type == clusterv1.PausedCondition || slices.Contains(seen, c.Reason) {
			continue
		}
		seen = append(seen, c.Reason)
		found := trouble{kind: kind, condition: c.Type, reason: c.Reason, message: c.Message, severity: Warning}
		if ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason == c.Reason {
			found.severity = Broken
		}
		if t.names[found] == nil {
			t.order = append(t.order, found)
		}
		t.names[found] = append(t.names[found], name)
	}
}

func naming(kind string, names []string) string {
	const most = 3
	if len(names) > 1 {
		kind += "s"
	}
	if len(names) > most {
		return fmt.Sprintf("%s %s and %d more", kind, strings.Join(names[:most], ", "), len(names)-most)
	}
	return kind + " " + strings.Join(names, ", ")
}
