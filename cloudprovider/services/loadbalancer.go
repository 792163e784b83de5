package services

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=endpoints,verbs=delete

// LoadBalancer is one name among the infra Services, with what is there.
type LoadBalancer struct {
	infra *infracluster.Access
	name  string
	// Service is nil if there is none. It and the slices are shared with the cache.
	Service *corev1.Service
	Slices  []*discoveryv1.EndpointSlice
}

// ObserveLoadBalancers returns, by name, every load balancer of a cluster and whatever has the other names. A name that is free
// is placed in the first namespace.
func ObserveLoadBalancers(ctx context.Context, namespaces []*infracluster.Access, cluster network.Cluster, names []string) (map[string]*LoadBalancer, error) {
	found := map[string]*LoadBalancer{}
	for _, name := range names {
		found[name] = &LoadBalancer{infra: namespaces[0], name: name}
	}
	for _, infra := range namespaces {
		existing, err := readServices(ctx, infra, cluster, names)
		if err != nil {
			return nil, err
		}
		byService, err := readSlices(ctx, infra, existing)
		if err != nil {
			return nil, err
		}
		for _, service := range existing {
			if first := found[service.Name]; first == nil || first.Service == nil || cluster.Owns(service) {
				found[service.Name] = &LoadBalancer{infra: infra, name: service.Name, Service: service, Slices: byService[service.Name]}
			}
		}
	}
	return found, nil
}

func readServices(ctx context.Context, infra *infracluster.Access, cluster network.Cluster, names []string) ([]*corev1.Service, error) {
	view := infracluster.Of[*corev1.Service](infra)
	existing, err := view.List(ctx, cluster.Selector())
	if err != nil {
		return nil, err
	}
	existing = slices.DeleteFunc(existing, func(service *corev1.Service) bool { return !cluster.Owns(service) })
	for _, name := range names {
		service, err := infracluster.OrNil(view.Peek(ctx, name))
		if err != nil {
			return nil, err
		}
		if service != nil {
			existing = append(existing, service)
		}
	}
	return existing, nil
}

func readSlices(ctx context.Context, infra *infracluster.Access, of []*corev1.Service) (map[string][]*discoveryv1.EndpointSlice, error) {
	names := []string{""} // A requirement needs a value, and a credential that may not read slices should show before there are any.
	for _, service := range of {
		names = append(names, service.Name)
	}
	requirement, err := labels.NewRequirement(discoveryv1.LabelServiceName, selection.In, names)
	if err != nil {
		return nil, err
	}
	all, err := infracluster.Of[*discoveryv1.EndpointSlice](infra).List(ctx, labels.NewSelector().Add(*requirement))
	byService := map[string][]*discoveryv1.EndpointSlice{}
	for _, slice := range all {
		name := slice.Labels[discoveryv1.LabelServiceName]
		byService[name] = append(byService[name], slice)
	}
	return byService, err
}

// Sync creates the Service, or brings it in line with the tenant's. The caller has made sure that it is the cluster's to change.
func (b *LoadBalancer) Sync(ctx context.Context, rules network.LoadBalancers, tenant *corev1.Service) error {
	service := b.Service.DeepCopy()
	if service == nil {
		service = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: b.infra.Namespace(), Name: b.name}}
	}
	rules.Shape(service, tenant)
	if err := b.infra.Save(ctx, b.Service, service); err != nil {
		return infracluster.Refusal(err, infrav1.ReasonRejected, "its Service")
	}
	if b.Service != nil && b.Service.ResourceVersion != service.ResourceVersion {
		klog.FromContext(ctx).Info("Brought a load balancer in line with the tenant's Service", "service", klog.KObj(tenant), "adopted", !rules.Owns(b.Service))
	}
	b.Service = service
	return nil
}

// SyncSlices writes the wanted EndpointSlices before it deletes those that they replace, so that there is a backend throughout.
func (b *LoadBalancer) SyncSlices(ctx context.Context, wanted []*discoveryv1.EndpointSlice) error {
	rest := slices.Clone(b.Slices)
	for _, slice := range wanted {
		var before *discoveryv1.EndpointSlice
		if at := slices.IndexFunc(rest, func(s *discoveryv1.EndpointSlice) bool { return s.Name == slice.Name }); at >= 0 {
			before = rest[at]
			rest = slices.Delete(rest, at, at+1)
			meta := before.ObjectMeta.DeepCopy()
			meta.Labels, meta.OwnerReferences = labels.Merge(meta.Labels, slice.Labels), slice.OwnerReferences
			slice.TypeMeta, slice.ObjectMeta = before.TypeMeta, *meta
		}
		// A copy, as the reply is decoded into it and the wanted slices share their parts.
		if err := b.infra.Save(ctx, before, slice.DeepCopy()); err != nil {
			return infracluster.Refusal(err, infrav1.ReasonRejected, "its EndpointSlice")
		}
	}
	for _, slice := range rest {
		if err := b.retire(ctx, slice); err != nil {
			return fmt.Errorf("deleting EndpointSlice %s: %w", slice.Name, err)
		}
	}
	return nil
}

// retire leaves the slices of anyone but Berth and those who served the Service before it.
func (b *LoadBalancer) retire(ctx context.Context, slice *discoveryv1.EndpointSlice) error {
	switch slice.Labels[discoveryv1.LabelManagedBy] {
	case network.SliceManager, "kubevirt-eps-controller":
		return b.infra.Delete(ctx, slice)
	case "endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io":
		if len(b.Service.Spec.Selector) > 0 {
			return nil
		}
		// Kubernetes leaves both behind when a selector goes, and would mirror the Endpoints into another slice.
		endpoints := &corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: slice.Namespace, Name: b.name}} //nolint:staticcheck // It still writes them.
		if err := client.IgnoreNotFound(b.infra.Client().Delete(ctx, endpoints)); err != nil {
			return err
		}
		return b.infra.Delete(ctx, slice)
	}
	return nil
}

// Delete deletes the Service. Its EndpointSlices go with it.
func (b *LoadBalancer) Delete(ctx context.Context) error {
	if err := b.infra.Delete(ctx, b.Service); err != nil {
		return fmt.Errorf("deleting Service %s: %w", klog.KObj(b.Service), err)
	}
	return nil
}

// NoLoadBalancerLeft asks the API server, as the cache may lack one that was made a moment ago.
func NoLoadBalancerLeft(ctx context.Context, infra *infracluster.Access, cluster network.Cluster) error {
	var left corev1.ServiceList
	err := infra.Client().List(ctx, &left, client.InNamespace(infra.Namespace()), client.MatchingLabels(cluster.Labels()), client.HasLabels{infrav1.TenantServiceNameLabel})
	if err != nil || len(left.Items) == 0 {
		return err
	}
	return problem.Waiting(clusterv1.DeletingReason, "waiting for Service %s to go", klog.KObj(&left.Items[0]))
}
