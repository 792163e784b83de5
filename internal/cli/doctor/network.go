package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

const migrationAnnotation = kubevirtv1.AllowPodBridgeNetworkLiveMigrationAnnotation

// vmTemplate is what a machine or a machine template asks of its VM.
type vmTemplate struct {
	*kubevirtv1.VirtualMachineInstanceTemplateSpec
	kind, name string
}

// vmTemplates returns those that are known to use a credential. One that does not decode is its controller's to report.
func (o *objects) vmTemplates(credential string) (found []vmTemplate) {
	infraClusters := map[client.ObjectKey]*infrav1.KubevirtCluster{}
	for i := range o.clusters.Items {
		cluster := &o.clusters.Items[i]
		infraClusters[client.ObjectKey{Namespace: cluster.Namespace, Name: cmp.Or(site.ClusterName(cluster), cluster.Name)}] = cluster
	}
	parents := func(obj client.Object) site.Parents {
		return site.Parents{InfraCluster: infraClusters[client.ObjectKey{Namespace: obj.GetNamespace(), Name: site.ClusterName(obj)}]}
	}
	add := func(kind string, s site.Site, spec *infrav1.KubevirtMachineSpec) {
		if vm, err := spec.VirtualMachineTemplate.Decode(); err == nil && s.Credential() == credential {
			found = append(found, vmTemplate{vm.Template, kind, s.Object.GetNamespace() + "/" + s.Object.GetName()})
		}
	}
	for i := range o.templates.Items {
		template := &o.templates.Items[i]
		if s, err := parents(template).OfTemplate(template); err == nil {
			add("KubevirtMachineTemplate", s, &template.Spec.Template.Spec)
		}
	}
	for i := range o.machines.Items {
		machine := &o.machines.Items[i]
		if ways, err := parents(machine).OfMachine(machine); err == nil {
			add("KubevirtMachine", ways[0], &machine.Spec)
		}
	}
	return found
}

// takesDefaultBinding reports whether KubeVirt chooses the VM's interface.
func (t vmTemplate) takesDefaultBinding() bool {
	devices := &t.Spec.Domain.Devices
	return len(t.Spec.Networks)+len(devices.Interfaces) == 0 && ptr.Deref(devices.AutoattachPodInterface, true)
}

// holdsPodAddress reports whether the guest has its Pod's address, with which KubeVirt does not migrate it unless told to.
func (t vmTemplate) holdsPodAddress() bool {
	return t.takesDefaultBinding() || slices.ContainsFunc(t.Spec.Domain.Devices.Interfaces, func(nic kubevirtv1.Interface) bool {
		return nic.Bridge != nil && slices.ContainsFunc(t.Spec.Networks, func(n kubevirtv1.Network) bool { return n.Name == nic.Name && n.Pod != nil })
	})
}

// migratesPodAddress reports whether KubeVirt would migrate a guest that holds its Pod's address.
func (t vmTemplate) migratesPodAddress() bool {
	_, allowed := t.ObjectMeta.Annotations[migrationAnnotation]
	return allowed && t.holdsPodAddress()
}

// asksToMigrate reports whether the network or the eviction strategy was chosen for migration.
func (t vmTemplate) asksToMigrate() bool {
	return !t.holdsPodAddress() || t.migratesPodAddress() || ptr.Deref(t.Spec.EvictionStrategy, "") == kubevirtv1.EvictionStrategyLiveMigrate
}

// namingThose names the templates and machines that pass a test, or returns "".
func namingThose(templates []vmTemplate, test func(vmTemplate) bool) string {
	var lists []string
	for _, kind := range []string{"KubevirtMachineTemplate", "KubevirtMachine"} {
		var names []string
		for _, t := range templates {
			if t.kind == kind && test(t) {
				names = append(names, t.name)
			}
		}
		if len(names) > 0 {
			lists = append(lists, naming(kind, names))
		}
	}
	return strings.Join(lists, "; ")
}

// checkNetwork advises on the flavours. That is no warning, as a cluster may do without migration until a VM asks for it.
func (e *examination) checkNetwork(ctx context.Context, infra *infracluster.Access, templates []vmTemplate) error {
	found, err := readTraces(ctx, infra)
	if err != nil {
		return err
	}
	network := found.podNetwork()
	switch network.fate {
	case addressKept:
		e.fine("the flavour migratable suits: a migrating VM keeps its address on %s", network.ground)
	case addressLost:
		e.fine("the flavour migratable does not suit: a migrating VM loses its address on %s", network.ground)
	case fateUnknown:
		e.fine("it is not known whether the flavour migratable suits, which needs a CNI that moves a VM's address: found %s", network.ground)
	}
	if found.hasMultus() {
		e.fine("the flavour multus suits, given a NetworkAttachmentDefinition that spans the hosts and has DHCP, which doctor cannot see")
	} else {
		e.fine("the flavour multus does not suit: Multus is not installed")
	}

	annotated := namingThose(templates, vmTemplate.migratesPodAddress)
	const remedy = "roll the machines over to a template without " + migrationAnnotation + ", or to one on a Multus network, and delete the old template"
	switch {
	case annotated == "":
	case network.fate == addressLost:
		e.found(Warning, fmt.Sprintf("%s: a migration is allowed, and would cut the Node off on %s", annotated, network.ground), remedy)
	case network.fate == fateUnknown:
		e.found(Warning, annotated+": a migration is allowed, and doctor cannot tell whether the Node would keep its address",
			"drain one worker's Node, and migrate its VM; unless the Node stays ready, "+remedy)
	}
	return nil
}

func (e *examination) checkDefaultBinding(kv *infracluster.Installation, templates []vmTemplate) {
	config := kv.Spec.Configuration.NetworkConfiguration
	if config == nil || config.NetworkInterface != string(kubevirtv1.MasqueradeInterface) {
		return
	}
	if unnamed := namingThose(templates, vmTemplate.takesDefaultBinding); unnamed != "" {
		e.found(Warning, unnamed+": no interface is named, and KubeVirt's default here is masquerade, which gives every Node the same address",
			"roll the machines over to a template with a bridged interface, and delete the old one; in a cluster of the ClusterClass, set the variable network")
	}
}
