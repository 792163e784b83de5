package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/services"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

// round is the work on one cluster's load balancers.
type round struct {
	*pass
	rules network.LoadBalancers
	// tenant is nil while it cannot be read.
	tenant *tenantView
	// found is by infra name. Each of the tenant's Services has an entry.
	found   map[string]*services.LoadBalancer
	workers []network.Worker
	lacking error
}

func (p *pass) syncLoadBalancers(ctx context.Context, infraErr error) error {
	r := &round{pass: p, rules: network.LoadBalancers{Cluster: p.Identity()}}
	var tenantErr error
	if !p.leaving() {
		if r.tenant, tenantErr = p.readTenant(ctx); tenantErr != nil {
			r.tenant = nil
		}
	}
	if p.balancers != nil {
		r.rules.TenantLoadBalancers = *p.balancers
	}
	if infraErr == nil {
		infraErr = r.observe(ctx)
	}
	if infraErr == nil && p.balancers != nil {
		infraErr = p.remember(ctx, &p.record.LoadBalancers, p.vmNamespaces...)
	}
	switch {
	case infraErr != nil:
		return errors.Join(infraErr, r.tellOfOutage(ctx, infraErr))
	case p.balancers == nil:
		return r.retire(ctx, tenantErr)
	case tenantErr != nil:
		return errors.Join(tenantErr, r.followVMs(ctx))
	}
	return cmp.Or(errors.Join(r.serve(ctx), r.sweep(ctx)), r.tenant.rival, r.lacking, p.elsewhere)
}

func (r *round) observe(ctx context.Context) error {
	// A new Service goes where the workers now are.
	namespaces := r.record.LoadBalancers
	if r.balancers != nil {
		namespaces = union(r.vmNamespaces, namespaces)
	}
	infra, err := r.connectAll(ctx, namespaces)
	if err != nil {
		return err
	}
	var names []string
	if r.tenant != nil {
		for _, service := range r.tenant.services {
			names = append(names, network.InfraName(service))
		}
	}
	if r.found, err = services.ObserveLoadBalancers(ctx, infra, r.rules.Cluster, names); err == nil && len(r.found) > 0 {
		r.workers, r.lacking, err = r.pass.workers(ctx, r.rules.Network)
	}
	return err
}

func (r *round) owns(balancer *services.LoadBalancer) bool {
	return balancer.Service != nil && r.rules.Owns(balancer.Service)
}

// mayChange is true of a Service that is the cluster's, or is to be adopted.
func (r *round) mayChange(balancer *services.LoadBalancer, service *corev1.Service) bool {
	return r.owns(balancer) || balancer.Service != nil && r.tenant.rival == nil && r.rules.Inherits(balancer.Service, service)
}

// serve makes every infra write before any in the tenant, as traffic waits only for the former.
func (r *round) serve(ctx context.Context) error {
	var existing []*corev1.Service
	byName := map[string]*corev1.Service{}
	for _, service := range r.tenant.services {
		name := network.InfraName(service)
		if byName[name] = service; network.NeedsLoadBalancer(service) && r.mayChange(r.found[name], service) {
			existing = append(existing, r.found[name].Service)
		}
	}
	quota := r.rules.Quota(existing)

	var verdicts []verdict
	for _, service := range r.tenant.services {
		balancer := r.found[network.InfraName(service)]
		switch {
		case byName[network.InfraName(service)] != service: // Only a doctored API server repeats a UID.
		case !network.NeedsLoadBalancer(service):
			verdicts = append(verdicts, verdict{service: service, over: true, err: r.dropInherited(ctx, balancer, service)})
		case r.tenant.rival == nil || r.owns(balancer):
			v := verdict{service: service, err: r.serveOne(ctx, balancer, service, quota)}
			if r.owns(balancer) {
				v.infra = balancer.Service
			}
			verdicts = append(verdicts, v)
		}
	}
	return errors.Join(summarize(verdicts), r.tell(ctx, verdicts))
}

func (r *round) serveOne(ctx context.Context, balancer *services.LoadBalancer, service *corev1.Service, quota *network.Quota) error {
	if balancer.Service != nil && !r.mayChange(balancer, service) {
		return problem.Stalled(infrav1.ReasonNameTaken,
			"the infra Service %s does not have this cluster's labels; if it is this Service's, have the infra cluster's operator set its label %s to %s, "+
				"or else create this Service anew, which gives it another address", balancer.Service.Name, clusterv1.ClusterNameLabel, r.rules.Name)
	}
	if balancer.Service != nil && balancer.Service.DeletionTimestamp != nil {
		return problem.Waiting(infrav1.ReasonWaitingForAddress, "waiting for the infra Service %s, which was deleted, to go and be made again", balancer.Service.Name)
	}
	err := r.rules.Check(service)
	if err == nil {
		err = quota.Take(balancer.Service, service)
	}
	if err == nil {
		err = balancer.Sync(ctx, r.rules, service)
	}
	// An edit that is refused leaves the load balancer as it was, and its backends must not go stale.
	if r.owns(balancer) {
		members := network.Members(service, r.tenant.nodes, r.tenant.slices[client.ObjectKeyFromObject(service)])
		err = cmp.Or(r.syncSlices(ctx, balancer, members), err)
	}
	return err
}

func (r *round) syncSlices(ctx context.Context, balancer *services.LoadBalancer, members sets.Set[string]) error {
	return balancer.SyncSlices(ctx, r.rules.Slices(balancer.Service, r.workers, members, balancer.Slices))
}

// followVMs keeps the backends true while the tenant cannot be read. The address of a VM that is gone may be another's next.
func (r *round) followVMs(ctx context.Context) (err error) {
	for _, balancer := range r.found {
		if balancer.Service.DeletionTimestamp == nil {
			err = errors.Join(err, r.syncSlices(ctx, balancer, network.LastMembers(balancer.Slices)))
		}
	}
	return err
}

// dropInherited finishes a deletion that cloud-provider-kubevirt was stopped in. The cluster's own are left to sweep.
func (r *round) dropInherited(ctx context.Context, balancer *services.LoadBalancer, service *corev1.Service) error {
	if r.owns(balancer) || !r.mayChange(balancer, service) {
		return nil
	}
	return balancer.Delete(ctx)
}

// sweep deletes the load balancers that no Service needs, once the tenant's API server has confirmed that.
func (r *round) sweep(ctx context.Context) (errs error) {
	unwanted := maps.Clone(r.found)
	for _, service := range r.tenant.services {
		if network.NeedsLoadBalancer(service) {
			delete(unwanted, network.InfraName(service))
		}
	}
	for name, balancer := range unwanted {
		if !r.owns(balancer) || balancer.Service.DeletionTimestamp != nil {
			continue
		}
		labels, service := balancer.Service.Labels, &corev1.Service{}
		key := client.ObjectKey{Namespace: labels[infrav1.TenantServiceNamespaceLabel], Name: labels[infrav1.TenantServiceNameLabel]}
		service, err := infracluster.OrNil(service, r.tenant.Live.Get(ctx, key, service))
		if err != nil {
			return errors.Join(errs, fmt.Errorf("reading the tenant's Service %s: %w", key, err))
		}
		if service == nil || network.InfraName(service) != name || !network.NeedsLoadBalancer(service) {
			errs = errors.Join(errs, balancer.Delete(ctx))
		}
	}
	return errs
}

// retire deletes every load balancer. Unless the cluster is going, it ends only when the tenant's Services no longer show an address.
func (r *round) retire(ctx context.Context, tenantErr error) (err error) {
	for _, balancer := range r.found {
		if r.owns(balancer) {
			err = errors.Join(err, balancer.Delete(ctx))
		}
	}
	if r.tenant != nil {
		for _, service := range r.tenant.services {
			err = errors.Join(err, r.withdraw(ctx, service))
		}
	}
	namespaces, connectErr := r.connectAll(ctx, r.record.LoadBalancers)
	for _, infra := range namespaces {
		err = errors.Join(err, services.NoLoadBalancerLeft(ctx, infra, r.rules.Cluster))
	}
	if err = errors.Join(err, connectErr, tenantErr); err == nil {
		r.record.LoadBalancers = nil
	}
	return err
}

// summarize names the first Service that is not served, and keeps every failure that is worth a retry.
func summarize(verdicts []verdict) error {
	failed := slices.DeleteFunc(slices.Clone(verdicts), func(v verdict) bool { return v.err == nil })
	if len(failed) == 0 {
		return nil
	}
	first := failed[max(0, slices.IndexFunc(failed, func(v verdict) bool { return problem.Transient(v.err) != nil }))]
	if len(failed) > 1 {
		return fmt.Errorf("%d of the tenant's Services are not served, among them %s: %w", len(failed), client.ObjectKeyFromObject(first.service), first.err)
	}
	return fmt.Errorf("the tenant's Service %s is not served: %w", client.ObjectKeyFromObject(first.service), first.err)
}
