package services

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// APIServerPort is where the API server listens in each control plane VM.
const APIServerPort = 6443

// shape sets the fields that Berth owns, and leaves what others added.
func (c ControlPlane) shape(service *corev1.Service) {
	c.shapeMetadata(service)
	service.Spec.Type = cmp.Or(c.Template.Spec.Type, corev1.ServiceTypeClusterIP)
	// With the namespace, as clusters of one name can share an infra namespace. CAPK's VMs have these labels too.
	service.Spec.Selector = map[string]string{
		infrav1.RoleLabel:             infrav1.RoleControlPlane,
		clusterv1.ClusterNameLabel:    c.ClusterName,
		infrav1.MachineNamespaceLabel: c.ClusterNamespace,
	}

	ports := []corev1.ServicePort{port(service, "api", APIServerPort)}
	if c.Endpoint.Port != 0 && c.Endpoint.Port != APIServerPort && !c.throughHost(service) {
		ports = append(ports, port(service, "endpoint", c.Endpoint.Port))
	}
	service.Spec.Ports = ports
}

func (c ControlPlane) shapeMetadata(service *corev1.Service) {
	// An unreadable record only means that keys dropped from the template stay.
	if last, _ := record.ReadTemplateKeys(service); last != nil {
		maps.DeleteFunc(service.Labels, func(key, _ string) bool { return slices.Contains(last.Labels, key) })
		maps.DeleteFunc(service.Annotations, func(key, _ string) bool { return slices.Contains(last.Annotations, key) })
	}
	template := c.Template.ObjectMeta
	service.Labels = labels.Merge(service.Labels, template.Labels)
	service.Labels[clusterv1.ClusterNameLabel], service.Labels[infrav1.ClusterID] = c.ClusterName, c.ClusterID
	service.Labels[infrav1.MachineNamespaceLabel] = c.ClusterNamespace
	service.Annotations = labels.Merge(service.Annotations, template.Annotations)
	record.TemplateKeys{
		Labels:      slices.Sorted(maps.Keys(template.Labels)),
		Annotations: slices.Sorted(maps.Keys(template.Annotations)),
	}.Write(service)
}

// port keeps the node port that the Service has been given.
func port(service *corev1.Service, name string, number int32) corev1.ServicePort {
	p := corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: number, TargetPort: intstr.FromInt32(APIServerPort)}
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
	host, port := service.Spec.ClusterIP, int32(APIServerPort)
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
