package lab

import (
	"context"
	"fmt"
	"net"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// Installed is the manager of an installed Berth, running as its Deployment says.
type Installed struct {
	*podrunner.Pod
	listeners []net.Listener
}

// RunBerth does for the installed Berth what cert-manager, a kubelet and kube-proxy would, and waits until it is ready.
func (s *ManagementCluster) RunBerth(ctx context.Context, namespace string) (*Installed, error) {
	if err := s.issueCertificate(ctx, namespace); err != nil {
		return nil, err
	}
	deployment := &appsv1.Deployment{}
	if err := s.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "berth-manager"}, deployment); err != nil {
		return nil, err
	}
	pod, err := s.runner().Start(ctx, namespace, deployment.Name, deployment.Spec.Template)
	if err != nil {
		return nil, err
	}
	installed := &Installed{Pod: pod}
	if err := pod.AwaitReady(ctx); err != nil {
		return nil, err
	}
	if err := pod.Containers["manager"].ConfineToLoopback(); err != nil {
		controlplane.Warn(fmt.Errorf("other machines can reach the webhook port of %s: %w", pod.Name, err))
	}
	return installed, installed.serve(ctx, s.Client, deployment.Spec.Template.Labels)
}

// serve listens at the cluster IP, which is on loopback, of each Service that selects the Pod.
func (i *Installed) serve(ctx context.Context, c client.Reader, podLabels labels.Set) error {
	services := &corev1.ServiceList{}
	if err := c.List(ctx, services, client.InNamespace(i.Namespace)); err != nil {
		return err
	}
	for _, service := range services.Items {
		if !labels.SelectorFromSet(service.Spec.Selector).Matches(podLabels) {
			continue
		}
		for _, port := range service.Spec.Ports {
			listener, err := net.Listen("tcp", net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(port.Port)))
			if err != nil {
				return err
			}
			i.listeners = append(i.listeners, listener)
			go controlplane.Forward(listener, i.Address(port.TargetPort))
		}
	}
	return nil
}

// Stop ends the manager and its Services.
func (i *Installed) Stop() {
	for _, listener := range i.listeners {
		listener.Close()
	}
	i.Pod.Stop()
}
