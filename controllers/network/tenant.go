package network

import (
	"cmp"
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

var cloudControllerLease = client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "cloud-controller-manager"}

// tenantView is what a tenant asks of its load balancers. Its objects are shared with the cache.
type tenantView struct {
	*tenants.Tenant
	// services are those of interest, oldest first, which is the order in which they get what is left of a limit.
	services []*corev1.Service
	// nodes are those that take traffic.
	nodes  sets.Set[string]
	slices map[client.ObjectKey][]*discoveryv1.EndpointSlice
	// rival tells of another controller that serves the Services.
	rival error
}

// readTenant starts each watch only once a Service needs it.
func (p *pass) readTenant(ctx context.Context) (_ *tenantView, err error) {
	t := &tenantView{nodes: sets.New[string](), slices: map[client.ObjectKey][]*discoveryv1.EndpointSlice{}}
	if t.Tenant, err = p.Tenants.Connect(p.Cluster); err != nil {
		return nil, err
	}
	if err := t.readServices(ctx); err != nil || len(t.services) == 0 {
		return t, err
	}
	if t.rival, err = p.findRival(ctx, t.Tenant); err != nil {
		return nil, err
	}
	if err := t.readNodes(ctx); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(t.services, func(s *corev1.Service) bool {
		return s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	}) {
		err = t.readSlices(ctx)
	}
	return t, err
}

func (t *tenantView) readServices(ctx context.Context) error {
	var all corev1.ServiceList
	err := t.All(ctx, &corev1.Service{}, &all, serviceOfInterest)
	for i := range all.Items {
		if isOfInterest(&all.Items[i]) {
			t.services = append(t.services, &all.Items[i])
		}
	}
	slices.SortFunc(t.services, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return err
}

func (t *tenantView) readNodes(ctx context.Context) error {
	var all corev1.NodeList
	err := t.All(ctx, &corev1.Node{}, &all, takesTrafficChanged)
	for i := range all.Items {
		if network.TakesTraffic(&all.Items[i]) {
			t.nodes.Insert(all.Items[i].Name)
		}
	}
	return err
}

func (t *tenantView) readSlices(ctx context.Context) error {
	var all discoveryv1.EndpointSliceList
	err := t.All(ctx, &discoveryv1.EndpointSlice{}, &all, endpointsChanged)
	for i := range all.Items {
		slice := &all.Items[i]
		service := client.ObjectKey{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		t.slices[service] = append(t.slices[service], slice)
	}
	return err
}

func (p *pass) findRival(ctx context.Context, tenant *tenants.Tenant) (rival, err error) {
	lease := &coordinationv1.Lease{}
	if err := tenant.One(ctx, cloudControllerLease, lease); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	spec := lease.Spec
	if ptr.Deref(spec.HolderIdentity, "") == "" || spec.RenewTime == nil ||
		!p.report.Before(spec.RenewTime.Add(time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0))*time.Second)) {
		return nil, nil
	}
	return problem.Stalled(infrav1.ReasonOtherControllerRunning,
		"a cloud controller holds the tenant's Lease %s; stop it, and Berth takes over its load balancers with their addresses", cloudControllerLease), nil
}
