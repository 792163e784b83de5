package services

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/network"
)

// shape sets the fields that Berth owns, and leaves what others added.
func (c ControlPlane) shape(service *corev1.Service) {
	record.FollowTemplate(service, c.Template.ObjectMeta)
	maps.Copy(service.Labels, c.Labels())
	service.Spec.Type = cmp.Or(c.Template.Spec.Type, corev1.ServiceTypeClusterIP)
	service.Spec.Selector = c.VMsOfRole(infrav1.RoleControlPlane)

	ports := []corev1.ServicePort{port(service, "api", network.APIServerPort)}
	if c.Endpoint.Port != 0 && c.Endpoint.Port != network.APIServerPort && !c.throughHost(service) {
		ports = append(ports, port(service, "endpoint", c.Endpoint.Port))
	}
	service.Spec.Ports = ports
}

// port keeps the node port that the Service has been given.
func port(service *corev1.Service, name string, number int32) corev1.ServicePort {
	p := corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: number, TargetPort: intstr.FromInt32(network.APIServerPort)}
	for _, existing := range service.Spec.Ports {
		if existing.Port == number && service.Spec.Type != corev1.ServiceTypeClusterIP {
			p.NodePort = existing.NodePort
		}
	}
	return p
}

// throughHost is true if clients come in by the node port. Without a host of the user's, the endpoint of a NodePort
// Service is its cluster IP, as in CAPK.
func (c ControlPlane) throughHost(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeNodePort && c.Endpoint.Host != "" && c.Endpoint.Host != service.Spec.ClusterIP
}

// endpoint fills in what the endpoint lacks.
func (c ControlPlane) endpoint(service *corev1.Service) (infrav1.APIEndpoint, error) {
	host, port := service.Spec.ClusterIP, int32(network.APIServerPort)
	if c.throughHost(service) {
		port = service.Spec.Ports[0].NodePort
	}
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
		host = ""
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			host = cmp.Or(host, ingress.IP, ingress.Hostname)
		}
	}
	if c.Endpoint.Host == "" && host == "" {
		return c.Endpoint, problem.Waiting(infrav1.ReasonWaitingForAddress,
			"waiting for the infra cluster's load balancer to give Service %s an address", client.ObjectKeyFromObject(service))
	}
	return infrav1.APIEndpoint{Host: cmp.Or(c.Endpoint.Host, host), Port: cmp.Or(c.Endpoint.Port, port)}, nil
}
