// Package policies keeps the NetworkPolicy that isolates a cluster's VMs in one infra namespace.
package policies

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

// +kubebuilder:rbac:groups=networking.k8s.io,resources=networkpolicies,verbs=get;list;watch;create;patch;delete

// Observe returns whatever policy has the cluster's name, or nil. It is shared with the cache.
func Observe(ctx context.Context, infra *infracluster.Access, cluster network.Cluster) (*networkingv1.NetworkPolicy, error) {
	return infracluster.OrNil(infracluster.Of[*networkingv1.NetworkPolicy](infra).Peek(ctx, cluster.PolicyName()))
}

// Sync creates or repairs the policy that Observe returned.
func Sync(ctx context.Context, infra *infracluster.Access, isolation network.Isolation, before *networkingv1.NetworkPolicy) error {
	name, policy := isolation.PolicyName(), before.DeepCopy()
	if policy == nil {
		policy = &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: infra.Namespace(), Name: name, Labels: isolation.Labels()}}
	}
	if !owns(isolation.Cluster, policy) {
		return problem.Stalled(infrav1.ReasonNameTaken, "NetworkPolicy %s belongs to someone else; have the owner remove it", klog.KObj(policy))
	}
	if policy.Spec = isolation.Policy(); before != nil && !equality.Semantic.DeepEqual(before.Spec, policy.Spec) {
		klog.FromContext(ctx).Info("Changing the NetworkPolicy", "object", klog.KObj(policy))
	}
	return infracluster.Refusal(infra.Save(ctx, before, policy.DeepCopy()), infrav1.ReasonRejected, "NetworkPolicy "+name)
}

// Delete removes the policy if it is the cluster's. It asks the API server, as the cache may lack one that was made a moment ago.
func Delete(ctx context.Context, infra *infracluster.Access, cluster network.Cluster) error {
	policy, err := infracluster.OrNil(infracluster.Of[*networkingv1.NetworkPolicy](infra).Fetch(ctx, cluster.PolicyName()))
	if err != nil || policy == nil || !owns(cluster, policy) {
		return err
	}
	return infra.Delete(ctx, policy)
}

func owns(cluster network.Cluster, policy *networkingv1.NetworkPolicy) bool {
	return cluster.Selector().Matches(labels.Set(policy.Labels))
}
