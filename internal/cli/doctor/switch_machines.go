package doctor

import (
	"context"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// CAPK keeps the progress of an eviction in these annotations of a KubevirtMachine.
var capkEviction = []string{"capk.cluster.x-k8s.io/vmi-deletion-grace-time", "capk.cluster.x-k8s.io/node-cordoned"}

// prospect is what is known of one of CAPK's machines.
type prospect struct {
	cluster cluster
	machine *infrav1.KubevirtMachine
	owner   *clusterv1.Machine
	// covered is true if a MachineHealthCheck selects it.
	covered bool
	vms.State
	// decision and refusal are what Berth would make of a new machine like it.
	decision topology.Decision
	refusal  error
}

func (e *examination) foreseeMachines(ctx context.Context, c cluster, troubled *tally) error {
	var owners clusterv1.MachineList
	var checks clusterv1.MachineHealthCheckList
	for _, list := range []client.ObjectList{&owners, &checks} {
		if err := e.client.List(ctx, list, client.InNamespace(c.Namespace)); err != nil {
			return err
		}
	}
	for _, machine := range c.machines {
		add := func(severity Severity, text, remedy string) {
			troubled.add(machine.Name, trouble{infrav1.MachineKind, severity, text, remedy})
		}
		i := slices.IndexFunc(owners.Items, func(owner clusterv1.Machine) bool {
			return owner.Spec.InfrastructureRef.Kind == infrav1.MachineKind && owner.Spec.InfrastructureRef.Name == machine.Name
		})
		if i < 0 || busy(machine) {
			add(Broken, "CAPK is still creating, deleting or evicting it",
				"let CAPK finish before you stop it; if it is stuck, "+vms.HowToReplace(i >= 0 && util.IsControlPlaneMachine(&owners.Items[i])))
			continue
		}
		p := prospect{cluster: c, machine: machine, owner: &owners.Items[i]}
		p.covered = slices.ContainsFunc(checks.Items, func(check clusterv1.MachineHealthCheck) bool {
			selector, err := metav1.LabelSelectorAsSelector(&check.Spec.Selector)
			return err == nil && check.Spec.ClusterName == c.Name && selector.Matches(labels.Set(p.owner.Labels))
		})
		if err := e.observe(ctx, &p); err != nil {
			add(Broken, "Berth could not reach the VM", err.Error())
			continue
		}
		p.stoppages(add)
		p.changes(add)
	}
	return nil
}

func busy(machine *infrav1.KubevirtMachine) bool {
	return machine.DeletionTimestamp != nil || machine.Spec.ProviderID == "" ||
		slices.ContainsFunc(capkEviction, func(key string) bool { return metav1.HasAnnotation(machine.ObjectMeta, key) })
}

// observe reads the VM and places the machine, with the machine controller's own code.
func (e *examination) observe(ctx context.Context, p *prospect) error {
	ways, err := p.cluster.parents().OfMachine(p.machine)
	if err != nil {
		return err
	}
	return e.reader.Read(ctx, e.onceGranted(ways[0]), func(infra *infracluster.Access) (err error) {
		if p.State, err = vms.Observe(ctx, infra, vms.OwnerOf(p.machine)); err != nil {
			return err
		}
		p.decision, p.refusal = topology.Decide(ctx, vms.Inventory(infra), topology.Request{Machine: &p.machine.Spec, FailureDomain: p.owner.Spec.FailureDomain, Keys: e.Keys})
		if p.refusal == nil {
			infra.Borrowed = ways[0].Borrowed() // As it will be once it is granted.
			p.refusal = vms.CheckSources(ctx, infra, p.machine)
		}
		if infracluster.IsVerdict(p.refusal) {
			return nil
		}
		return p.refusal
	})
}

func (p *prospect) stoppages(add func(severity Severity, text, remedy string)) {
	switch {
	case annotations.IsExternallyManaged(p.machine):
		add(Broken, "Berth would leave it alone, which CAPK does not", "remove its annotation "+clusterv1.ManagedByAnnotation)
	case p.Taken:
		add(Broken, "Berth would not take the VM for the machine's own",
			"label the VM, its template and its VMI with the machine's name in "+infrav1.MachineNameLabel+", and its namespace in "+infrav1.MachineNamespaceLabel)
	case p.VM == nil:
		add(Broken, "the VM is gone, and Berth would not make it again", "let CAPK make it before you stop it, or "+vms.HowToReplace(util.IsControlPlaneMachine(p.owner)))
	}
	if p.refusal != nil {
		add(Broken, "it would run on, but Berth would make no new machine like it", p.refusal.Error())
	}
}

func (p *prospect) changes(add func(severity Severity, text, remedy string)) {
	if !p.covered {
		add(Warning, "Berth would not make a deleted VM again, and no MachineHealthCheck would replace the machine", "create one, as the guide to scaling shows")
	}
	if !p.owner.Spec.Bootstrap.ConfigRef.IsDefined() {
		add(Warning, "a change of your own bootstrap Secret would no longer reach a VM that has booted", "replace the machines after such a change")
	}
	if p.machine.Status.FailureReason != "" {
		add(Warning, "Berth would tell of its failure in the condition Ready, and sets no failureReason", "have whatever reads that field read the condition")
	}
	if zone := p.owner.Spec.FailureDomain; zone != "" && p.refusal == nil {
		add(Warning, "CAPK ignores the failureDomain "+zone+", and Berth would hold new machines to that zone", "remove it if it names no zone of the hosts")
	} else if p.getsFailureDomains() {
		add(Warning, "Berth would publish failure domains, so new control plane machines would be held to zones",
			"none, or set spec.failureDomains.disabled on the KubevirtCluster once it has Berth's CRD")
	}
	if p.VMI == nil {
		return
	}
	if ptr.Deref(p.VMI.Spec.EvictionStrategy, "") == kubevirtv1.EvictionStrategyExternal && p.VMI.IsMigratable() {
		add(Warning, "a drain of the host would live-migrate the VM, where CAPK restarts it",
			"none, or set spec.evacuation.liveMigration to Never on the KubevirtCluster once it has Berth's CRD")
	}
	if p.losesAddress() {
		add(Warning, "the addresses of the guest's own interfaces would leave status.addresses", "make sure that nothing reads them there")
	}
}

func (p *prospect) getsFailureDomains() bool {
	infra := p.cluster.infra
	return util.IsControlPlaneMachine(p.owner) && !annotations.IsExternallyManaged(infra) && !infra.Spec.FailureDomains.Disabled &&
		p.refusal == nil && len(p.decision.Denied) == 0 && len(p.decision.Zones)+len(p.decision.Hosts.Places().Zones()) > 0
}

func (p *prospect) losesAddress() bool {
	return p.VM != nil && slices.ContainsFunc(p.machine.Status.Addresses, func(address clusterv1.MachineAddress) bool {
		ip, err := netip.ParseAddr(address.Address)
		return err == nil && !ip.IsLinkLocalUnicast() && !slices.Contains(p.IPs(), ip)
	})
}
