package storagebridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/safely"
)

const controlPlaneRole = "node-role.kubernetes.io/control-plane"

// orMoveBridge warns, because volumes do not follow a bridge.
const orMoveBridge = "or, only if the tenant has no volumes, set spec.infraNamespace"

// syncNodes gives a record to each Node that Berth's machine controller does not look after, and warns of classes that no
// worker can use.
func (p *pass) syncNodes(ctx context.Context, t *tenant) error {
	var nodes corev1.NodeList
	if err := t.All(ctx, &corev1.Node{}, &nodes, specOrMetadataChanged); err != nil {
		return err
	}
	slices.SortFunc(nodes.Items, func(a, b corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	ours := sets.New[string]()
	for i := range p.machines {
		if p.machines[i].Annotations[infrav1.InfraNamespaceAnnotation] != "" {
			ours.Insert(p.machines[i].Name)
		}
	}

	// One Node's problem speaks for all, while every transient error is retried.
	var first, transient error
	if p.infra != nil {
		_, first = p.locateWorkers(ctx)
	}
	var workers, others topology.Places
	for i := range nodes.Items {
		node := &nodes.Items[i]
		r, err := record.ReadNode(node)
		if r == nil && !ours.Has(node.Name) {
			r, err = p.recordNode(ctx, t, node)
		}
		_, controlPlane := node.Labels[controlPlaneRole]
		switch {
		case r == nil:
		case controlPlane:
			others = append(others, topology.Place{Region: r.Region, Zone: r.Zone})
		default:
			workers = append(workers, topology.Place{Region: r.Region, Zone: r.Zone})
			err = p.outsideNamespace(node, r)
		}
		if problem.As(err) != nil {
			first = cmp.Or(first, err)
		} else {
			transient = cmp.Or(transient, err)
		}
	}
	if len(workers) == 0 {
		workers = others
	}
	p.found.usable = report.Outcome{Err: p.checkUsable(workers), Reason: infrav1.ReasonUsable}
	return errors.Join(first, transient, p.syncVolumeLimits(ctx, t, nodes.Items))
}

func (p *pass) outsideNamespace(node *corev1.Node, r *record.Node) error {
	if namespace, _, _ := strings.Cut(r.VM, "/"); p.infra != nil && namespace != p.infra.Namespace() {
		return problem.Stalled(infrav1.ReasonNamespaceMismatch,
			"Node %s is the VM %.320s, which cannot have volumes from infra namespace %s; replace the machine by one there, "+orMoveBridge,
			node.Name, r.VM, p.infra.Namespace())
	}
	return nil
}

func (p *pass) vmOwner() vms.Owner {
	return vms.Owner{Namespace: p.Cluster.Namespace, ClusterName: p.Cluster.Name, ClusterID: p.driver.ClusterID}
}

// recordNode believes a Node about the name of its VM, but not that the VM is this cluster's.
func (p *pass) recordNode(ctx context.Context, t *tenant, node *corev1.Node) (*record.Node, error) {
	if p.infraErr != nil {
		return nil, p.infraErr
	}
	name, isKubeVirt := strings.CutPrefix(node.Spec.ProviderID, "kubevirt://")
	if !isKubeVirt {
		name = cmp.Or(node.Annotations["csi.kubevirt.io/infra-vm-name"], node.Name)
	}
	vm, err := infracluster.OrNil(p.infra.VMs().Get(ctx, name))
	if err != nil {
		return nil, err
	}
	if vm == nil || !p.vmOwner().SharesCluster(vm) {
		return nil, problem.Stalled(infrav1.ReasonVMNotFound,
			"Node %s can have no volumes: infra namespace %s has no VirtualMachine %.253q with the cluster name label of %s; label its VM, "+orMoveBridge,
			node.Name, p.infra.Namespace(), name, p.Cluster.Name)
	}
	placement, err := vms.Locate(ctx, p.infra, vm, p.Keys)
	if err != nil {
		return nil, err
	}
	r := &record.Node{VM: vm.Namespace + "/" + vm.Name, Region: placement.Region, Zone: placement.Zone}
	recorded := node.DeepCopy()
	// The lock keeps a record that the machine controller has just written.
	if err := safely.Patch(ctx, t, recorded, func() { r.Write(recorded) }); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("patching Node %s: %w", node.Name, err)
	}
	ctrl.LoggerFrom(ctx).Info("Told a Node which VM it is", "node", node.Name, "vm", r.VM)
	return r, nil
}

// checkUsable takes the place of each worker. With no workers, nothing is amiss.
func (p *pass) checkUsable(workers topology.Places) error {
	var unusable []string
	for _, class := range p.bridge.Status.Classes {
		if places := classes.PlacesOf(class); class.Reach == infrav1.ReachZonal && !class.Alias && len(workers) > 0 && !slices.ContainsFunc(workers, places.Contain) {
			unusable = append(unusable, fmt.Sprintf("%s (%s)", class.Name, places))
		}
	}
	if len(unusable) == 0 {
		return nil
	}
	return problem.Stalled(infrav1.ReasonNoWorkerInZone,
		"no worker is certain to be in a zone of the class %s, so claims of it cannot be used; give a MachineDeployment such a zone as its failureDomain or a disk in one, or add the class to spec.exclude",
		strings.Join(unusable, " or "))
}
