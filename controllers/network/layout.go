package network

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/internal/site"
)

// layout is where a cluster's VMs are.
type layout struct {
	// home is the namespace of the control plane Service.
	home *infracluster.Access
	// machines are those in the cluster's infra cluster, workers first. They are shared with the cache.
	machines []machine
	// vmNamespaces are theirs in that order, or else home.
	vmNamespaces []string
	// elsewhere tells of a machine in another infra cluster.
	elsewhere error
}

type machine struct {
	*infrav1.KubevirtMachine
	infra *infracluster.Access
}

func (p *pass) findLayout(ctx context.Context) (err error) {
	if p.home, err = p.OfService().Connect(ctx, p.session); err != nil || p.leaving() {
		return err
	}
	if err := p.OfService().Pin(ctx, p.Client, p.home); err != nil {
		return err
	}
	here, err := p.home.Identity(ctx)
	if err != nil {
		return err
	}
	var all infrav1.KubevirtMachineList
	if err := p.Client.List(ctx, &all, client.InNamespace(p.Cluster.Namespace), client.MatchingFields{clusterIndex: p.Cluster.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	slices.SortFunc(all.Items, func(a, b infrav1.KubevirtMachine) int { return strings.Compare(a.Name, b.Name) })

	byNamespace := map[string]*infracluster.Access{}
	var controlPlane []machine
	for i := range all.Items {
		m := machine{KubevirtMachine: &all.Items[i]}
		// A machine is pinned before its VM is made.
		at, pinned := site.OfVM(m.KubevirtMachine)
		if !pinned {
			continue
		}
		if pin, _ := record.ReadInfra(m); pin != nil && !pin.Same(here) {
			p.elsewhere = problem.Stalled(infrav1.ReasonMachineElsewhere,
				"KubevirtMachine %s is left out, as it is in another infra cluster than this KubevirtCluster; replace it with one that has the same infraClusterSecretRef", m.Name)
			continue
		}
		if byNamespace[at.Namespace] == nil {
			if byNamespace[at.Namespace], err = p.connect(ctx, at.Namespace); err != nil {
				return err
			}
		}
		if m.infra = byNamespace[at.Namespace]; m.isWorker() {
			p.machines = append(p.machines, m)
		} else {
			controlPlane = append(controlPlane, m)
		}
	}
	p.machines = append(p.machines, controlPlane...)
	for _, m := range p.machines {
		p.vmNamespaces = union(p.vmNamespaces, []string{m.infra.Namespace()})
	}
	if p.vmNamespaces == nil {
		p.vmNamespaces = []string{p.home.Namespace()}
	}
	return nil
}

// connect reaches another namespace with the credential that findLayout has found to lead to the pinned cluster.
func (p *pass) connect(ctx context.Context, namespace string) (*infracluster.Access, error) {
	target := p.OfService().Target
	target.Namespace = namespace
	return p.session.Connect(ctx, target)
}

func (p *pass) connectAll(ctx context.Context, namespaces []string) (all []*infracluster.Access, _ error) {
	for _, namespace := range namespaces {
		infra, err := p.connect(ctx, namespace)
		if err != nil {
			return nil, err
		}
		all = append(all, infra)
	}
	return all, nil
}

// union keeps the order.
func union(first, second []string) []string {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}

func (m machine) isWorker() bool {
	_, controlPlane := m.Labels[clusterv1.MachineControlPlaneLabel]
	return !controlPlane
}

func (m machine) state(ctx context.Context) (vms.State, error) {
	return vms.Peek(ctx, m.infra, vms.OwnerOf(m.KubevirtMachine))
}

// workers also tells of a VM that lacks the chosen network, which would otherwise get no traffic in silence.
func (p *pass) workers(ctx context.Context, networkName string) (workers []network.Worker, lacking, _ error) {
	for _, m := range p.machines {
		if !m.isWorker() || m.DeletionTimestamp != nil {
			continue
		}
		state, err := m.state(ctx)
		if err != nil {
			return nil, nil, err
		}
		if !state.Runs() {
			continue
		}
		names := m.Spec.Network.Internal
		if networkName != "" {
			names = []string{networkName}
			if !slices.ContainsFunc(state.VMI.Spec.Networks, func(n kubevirtv1.Network) bool { return n.Name == networkName }) {
				lacking = problem.Stalled(infrav1.ReasonNoSuchNetwork,
					"VM %s gets no traffic, as it has no network %q; correct tenantLoadBalancers.network, or replace the machine from a template that has it", m.Name, networkName)
				continue
			}
		}
		workers = append(workers, network.Worker{
			VMI: corev1.ObjectReference{
				APIVersion: kubevirtv1.GroupVersion.String(), Kind: kubevirtv1.VirtualMachineInstanceGroupVersionKind.Kind,
				Namespace: state.VMI.Namespace, Name: state.VMI.Name, UID: state.VMI.UID,
			},
			Host: state.Host(), Addresses: state.IPs(names...),
		})
	}
	return workers, lacking, nil
}
