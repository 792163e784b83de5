package gauges

import (
	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/topology"
)

var (
	machines            = describe("berth_cluster_machines", "KubevirtMachines.")
	machinesNotReady    = describe("berth_cluster_machines_not_ready", "KubevirtMachines that are not Ready.")
	machinesUnplaceable = describe("berth_cluster_machines_unplaceable", "KubevirtMachines that get no VM until their template or its classes change.")
	machinesUnfenced    = describe("berth_cluster_machines_waiting_for_fencing", "KubevirtMachines whose guest is out of reach and may still write.")
	evacuationsBlocked  = describe("berth_cluster_evacuations_blocked", "KubevirtMachines that hold up a host's drain until a person acts.")
)

func (c *cluster) reportMachines() {
	var notReady, unplaceable, unfenced, evacuating, blocked tally
	for _, machine := range c.machines {
		notReady.addUnlessReady(machine)
		unplaceable.addIfFalse(machine, infrav1.TopologyResolvedCondition, topology.ReasonConflict, topology.ReasonImmediateBinding, topology.ReasonInvalidTemplate)
		// EndUnconfirmed ends by itself.
		unfenced.addIfFalse(machine, infrav1.FencedCondition, infrav1.ReasonHostNotReady, infrav1.ReasonHostDeleted, infrav1.ReasonHostUnknown)
		evacuating.addIfFalse(machine, infrav1.EvacuatedCondition)
		blocked.addIfFalse(machine, infrav1.EvacuatedCondition, infrav1.ReasonMigrationRequired, infrav1.ReasonRemediationBlocked)
	}
	c.gauge(machines, float64(len(c.machines)))
	c.gauge(machinesNotReady, float64(notReady.count))
	c.gauge(machinesUnplaceable, float64(unplaceable.count))
	c.gauge(machinesUnfenced, float64(unfenced.count))
	c.gauge(evacuationsBlocked, float64(blocked.count))
	c.reportWait("machine", notReady)
	c.reportWait("fencing", unfenced)
	c.reportWait("evacuation", evacuating)
}
