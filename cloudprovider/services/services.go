// Package services keeps the Services in front of a cluster's VMs: that of its control plane, and its tenant's load balancers.
package services

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

// ControlPlane describes the Service of one cluster.
type ControlPlane struct {
	network.Cluster
	Template infrav1.ControlPlaneServiceTemplate
	// Endpoint holds as much of the endpoint as is fixed already.
	Endpoint infrav1.APIEndpoint
	// FromCAPK is true if CAPK managed the cluster. Its Services carry no mark of ownership.
	FromCAPK bool
}

func (c ControlPlane) name() string { return c.Name + "-lb" }

func (c ControlPlane) owns(service *corev1.Service) bool {
	if id, stamped := service.Labels[infrav1.ClusterID]; stamped {
		return id == c.ID
	}
	return c.FromCAPK && maps.Equal(service.Spec.Selector, map[string]string{
		infrav1.RoleLabel: infrav1.RoleControlPlane, clusterv1.ClusterNameLabel: c.Name,
	})
}

// Observe returns whatever Service has the name, or nil.
func (c ControlPlane) Observe(ctx context.Context, infra *infracluster.Access) (*corev1.Service, error) {
	return infracluster.OrNil(infracluster.Of[*corev1.Service](infra).Confirm(ctx, c.name()))
}

// Sync creates or repairs the Service that Observe returned, and returns the whole endpoint.
func (c ControlPlane) Sync(ctx context.Context, infra *infracluster.Access, service *corev1.Service) (infrav1.APIEndpoint, error) {
	var err error
	switch {
	case service == nil:
		service, err = c.create(ctx, infra)
	case !c.owns(service):
		return c.Endpoint, problem.Stalled(infrav1.ReasonNameTaken,
			"Service %s belongs to someone else; give this cluster another name or infra namespace, or have the owner remove it", client.ObjectKeyFromObject(service))
	default:
		before := service.DeepCopy()
		c.shape(service)
		err = infra.Save(ctx, before, service)
	}
	if err != nil {
		return c.Endpoint, infracluster.Refusal(err, infrav1.ReasonRejected, "Service "+c.name())
	}
	return c.endpoint(service)
}

// create asks for the address that the endpoint names, because certificates and kubeconfigs hold it: a Service that was
// deleted must come back where it was. An address outside the infra cluster's ranges is the user's own front end.
func (c ControlPlane) create(ctx context.Context, infra *infracluster.Access) (*corev1.Service, error) {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: c.name(), Namespace: infra.Namespace()}}
	c.shape(service)
	if _, err := netip.ParseAddr(c.Endpoint.Host); err == nil && service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		service.Spec.ClusterIP = c.Endpoint.Host
	}
	if service.Spec.Type == corev1.ServiceTypeNodePort {
		service.Spec.Ports[0].NodePort = c.Endpoint.Port
	}
	for {
		err := infra.Client().Create(ctx, service)
		switch {
		case service.Spec.ClusterIP != "" && outOfRange(err, "clusterIP"):
			service.Spec.ClusterIP = ""
		case service.Spec.Ports[0].NodePort != 0 && outOfRange(err, "nodePort"):
			service.Spec.Ports[0].NodePort = 0
		default:
			return service, err
		}
	}
}

func outOfRange(err error, field string) bool {
	return apierrors.IsInvalid(err) && strings.Contains(err.Error(), field) && !strings.Contains(err.Error(), "already allocated")
}

// Delete removes the Service if it is the cluster's. It returns nil once that is confirmed.
func (c ControlPlane) Delete(ctx context.Context, infra *infracluster.Access) error {
	service, err := c.Observe(ctx, infra)
	if err != nil || service == nil || !c.owns(service) {
		return err
	}
	if err := infra.Delete(ctx, service); err != nil {
		return fmt.Errorf("deleting Service %s: %w", client.ObjectKeyFromObject(service), err)
	}
	return problem.Waiting(clusterv1.DeletingReason, "waiting for Service %s to go", client.ObjectKeyFromObject(service))
}
