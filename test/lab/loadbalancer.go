package lab

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/rules/network"
)

// LoadBalancer returns a tenant's Service of that type in the default namespace, for the Pods with the label app=name.
func LoadBalancer(name string, policy corev1.ServiceExternalTrafficPolicy) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: policy, Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}},
	}}
}

// Backend is where the infra cluster sends a load balancer's traffic.
type Backend struct {
	VM, Host, Address string
	Port              int32
}

// Backends reads all EndpointSlices of a tenant Service's infra Service, whoever wrote them.
func (c *Cluster) Backends(ctx context.Context, service *corev1.Service) (backends []Backend, _ error) {
	var slices discoveryv1.EndpointSliceList
	err := c.Infra.Client.List(ctx, &slices, client.InNamespace(c.InfraNamespace), client.MatchingLabels{discoveryv1.LabelServiceName: network.InfraName(service)})
	for _, slice := range slices.Items {
		for _, endpoint := range slice.Endpoints {
			backends = append(backends, Backend{VM: endpoint.TargetRef.Name, Host: *endpoint.NodeName, Address: endpoint.Addresses[0], Port: *slice.Ports[0].Port})
		}
	}
	return backends, err
}

// ServeLoadBalancers plays the infra cluster's load balancer until ctx ends. A Service gets its cluster IP, as that is on loopback.
func (i *Infra) ServeLoadBalancers(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var services corev1.ServiceList
		_ = i.Client.List(ctx, &services) // The next round tries again, as it does after a failed write.
		for _, service := range services.Items {
			if balancer := &service.Status.LoadBalancer; service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(balancer.Ingress) == 0 {
				balancer.Ingress = []corev1.LoadBalancerIngress{{IP: service.Spec.ClusterIP}}
				_ = i.Client.Status().Update(ctx, &service)
			}
		}
	}, 5*PollInterval)
}

// ServeUsers makes the lab what an operator's install is until ctx ends: every StorageBridge gets a CSI driver, and every
// LoadBalancer Service an address. Specs mostly do without, to save the processes and to see the waits.
func (l *Lab) ServeUsers(ctx context.Context) error {
	go l.Management.ServeLoadBalancers(ctx)
	return l.Berth.Restart(ctx, "--csi-image="+DriverImage)
}
