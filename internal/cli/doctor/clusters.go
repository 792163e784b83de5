package doctor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/site"
)

// catchUp is how long the controllers get to notice a new object, or a tenant that has begun to answer.
const catchUp = time.Minute

// cluster is a Cluster's name with its objects.
type cluster struct {
	client.ObjectKey
	infra    *infrav1.KubevirtCluster
	machines []*infrav1.KubevirtMachine
	bridges  []*infrav1.StorageBridge
}

func (o *objects) byCluster() (clusters []cluster) {
	for i := range o.clusters.Items {
		infra := &o.clusters.Items[i]
		c := cluster{ObjectKey: client.ObjectKey{Namespace: infra.Namespace, Name: cmp.Or(site.ClusterName(infra), infra.Name)}, infra: infra}
		for i := range o.machines.Items {
			if machine := &o.machines.Items[i]; machine.Namespace == c.Namespace && machine.Labels[clusterv1.ClusterNameLabel] == c.Name {
				c.machines = append(c.machines, machine)
			}
		}
		for i := range o.bridges.Items {
			if bridge := &o.bridges.Items[i]; bridge.Namespace == c.Namespace && bridge.Spec.ClusterName == c.Name {
				c.bridges = append(c.bridges, bridge)
			}
		}
		clusters = append(clusters, c)
	}
	return clusters
}

func (c cluster) subject() string { return "Cluster " + c.String() }

func (c cluster) parents() site.Parents { return site.Parents{InfraCluster: c.infra} }

// starting is true until the cluster's first Node has joined.
func (c cluster) starting() bool {
	return !slices.ContainsFunc(c.machines, func(machine *infrav1.KubevirtMachine) bool {
		joined := meta.FindStatusCondition(machine.Status.Conditions, infrav1.BootstrapExecSucceededCondition)
		return machine.Status.NodeUpdated && (joined == nil || time.Since(joined.LastTransitionTime.Time) > catchUp)
	})
}

// checkClusters repeats what the controllers have found, whose messages name their own remedies.
func (e *examination) checkClusters(ctx context.Context, o *objects) {
	for _, c := range o.byCluster() {
		e.subject = c.subject()
		e.checkTenantVersions(ctx, c.ObjectKey)
		before, starting := len(e.findings), c.starting()
		var troubled tally
		troubled.addConditions(c, infrav1.ClusterKind, c.infra, starting)
		for _, machine := range c.machines {
			troubled.addConditions(c, infrav1.MachineKind, machine, !machine.Status.NodeUpdated)
		}
		for i := range o.templates.Items {
			if template := &o.templates.Items[i]; template.Namespace == c.Namespace && site.ClusterName(template) == c.Name {
				troubled.addUnknownKeys(template)
			}
		}
		for _, bridge := range c.bridges {
			if len(bridge.Status.Conditions) == 0 {
				severity := Broken
				if time.Since(bridge.CreationTimestamp.Time) < catchUp {
					severity = Waiting
				}
				e.found(severity, "nothing has reconciled StorageBridge "+bridge.Name, "check that the manager runs, with storagebridge among its --controllers")
			}
			troubled.addConditions(c, "StorageBridge", bridge, starting)
		}
		e.report(&troubled)
		if found := e.findings[before:]; Count(found, Fine) == len(found) {
			e.fine("the cluster, its machines and its bridge report no trouble")
		}
		if len(c.bridges) == 0 {
			e.fine("the tenant gets no StorageClasses from Berth, as no StorageBridge has spec.clusterName: %s", c.Name)
		}
	}
}
