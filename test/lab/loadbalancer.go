package lab

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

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
