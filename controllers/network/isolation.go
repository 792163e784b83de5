package network

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/policies"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

func (p *pass) syncIsolation(ctx context.Context) report.Outcome {
	if p.isolation == nil {
		return report.Outcome{Err: p.removePolicies(ctx, nil)}
	}
	outcome := report.Outcome{Reason: infrav1.ReasonPolicyApplied, Message: "NetworkPolicy " + p.Identity().PolicyName() + " is in place"}
	if len(p.isolation.InfraRanges) == 0 {
		outcome.Message += "; it closes all private ranges, which isolation.infraRanges narrows to those of the infra cluster"
	}
	outcome.Err = cmp.Or(p.isolate(ctx), p.elsewhere)
	return outcome
}

func (p *pass) isolate(ctx context.Context) error {
	namespaces, err := p.connectAll(ctx, p.vmNamespaces)
	if err != nil {
		return err
	}
	rules, err := p.readIsolation(ctx)
	if err == nil {
		rules.Exports, err = volumes.MountedExports(ctx, namespaces, rules.ID)
	}
	if err != nil {
		return err
	}
	for _, infra := range namespaces {
		err = errors.Join(err, p.syncPolicy(ctx, infra, rules))
	}
	if err = errors.Join(err, p.removePolicies(ctx, p.vmNamespaces)); err != nil {
		return err
	}
	return p.checkRanges(ctx, rules)
}

func (p *pass) syncPolicy(ctx context.Context, infra *infracluster.Access, rules network.Isolation) error {
	existing, err := policies.Observe(ctx, infra, rules.Cluster)
	if err == nil {
		err = p.remember(ctx, &p.record.Policies, infra.Namespace())
	}
	if err != nil {
		return err
	}
	return policies.Sync(ctx, infra, rules, existing)
}

func (p *pass) readIsolation(ctx context.Context) (network.Isolation, error) {
	rules := network.Isolation{
		Cluster: p.Identity(), Isolation: *p.isolation, VMNamespaces: slices.Sorted(slices.Values(p.vmNamespaces)),
		ControlPlaneKind: p.Cluster.Spec.ControlPlaneRef.Kind,
		Endpoint:         cmp.Or(p.Cluster.Spec.ControlPlaneEndpoint.Host, p.InfraCluster.Spec.ControlPlaneEndpoint.Host),
	}
	// In an external infra cluster, a namespace of the Cluster's name is somebody else's.
	if p.InfraCluster.Spec.InfraClusterSecretRef == nil {
		rules.HostedControlPlane = p.Cluster.Spec.ControlPlaneRef.Name
	}
	namespaces, err := p.connectAll(ctx, union(p.record.LoadBalancers, []string{p.home.Namespace()}))
	if err != nil {
		return rules, err
	}
	for _, infra := range namespaces {
		own, err := infracluster.Of[*corev1.Service](infra).List(ctx, rules.Selector())
		if err != nil {
			return rules, err
		}
		rules.Services = append(rules.Services, own...)
	}
	return rules, nil
}

// checkRanges looks at one VM on the pod network, which tells whether that network is among the closed ranges.
func (p *pass) checkRanges(ctx context.Context, rules network.Isolation) error {
	for _, m := range p.machines {
		state, err := m.state(ctx)
		if err != nil {
			return err
		}
		if !state.Runs() {
			continue
		}
		at := slices.IndexFunc(state.VMI.Spec.Networks, func(n kubevirtv1.Network) bool { return n.Pod != nil })
		if at < 0 {
			continue
		}
		// The first alone is sure to be the Pod's, and not one that the guest has added.
		if ips := state.IPs(state.VMI.Spec.Networks[at].Name); len(ips) > 0 && rules.IsOutside(ips[0]) {
			return problem.Stalled(infrav1.ReasonRangesIncomplete,
				"VM %s has the Pod address %s, which the policy takes for the outside, so other Pods can be reached; list the infra cluster's Pod and Service ranges in isolation.infraRanges",
				m.Name, ips[0])
		} else if len(ips) > 0 {
			return nil
		}
	}
	return nil
}

func (p *pass) removePolicies(ctx context.Context, but []string) error {
	for _, namespace := range slices.Clone(p.record.Policies) {
		if slices.Contains(but, namespace) {
			continue
		}
		infra, err := p.connect(ctx, namespace)
		if err == nil {
			err = policies.Delete(ctx, infra, p.Identity())
		}
		if err != nil {
			return err
		}
		p.record.Policies = slices.DeleteFunc(p.record.Policies, func(recorded string) bool { return recorded == namespace })
	}
	return nil
}
