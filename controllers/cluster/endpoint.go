package cluster

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/services"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

func (p *pass) syncEndpoint(ctx context.Context) error {
	var err error
	message := ""
	switch serviceType := p.infraCluster.Spec.ControlPlaneServiceTemplate.Spec.Type; serviceType {
	case "", corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer:
		err = p.syncService(ctx)
	case infrav1.ServiceTypeNone:
		message, err = "there is no Service, so the user or the control plane provides the endpoint", p.withoutService(ctx)
	default:
		err = problem.Stalled(infrav1.ReasonInvalidService,
			"controlPlaneServiceTemplate.spec.type is %q; use ClusterIP, NodePort, LoadBalancer or None", serviceType)
	}
	if infracluster.IsUnavailable(err) && p.infraCluster.Status.Ready {
		return err // The Service has not gone just because it cannot be seen.
	}
	if err != nil {
		return p.report.Fail(infrav1.LoadBalancerAvailableCondition, err)
	}
	p.report.True(infrav1.LoadBalancerAvailableCondition, infrav1.ReasonAvailable, message)
	return nil
}

func (p *pass) syncService(ctx context.Context) error {
	want := p.service()
	existing, err := want.Observe(ctx, p.infra)
	if err != nil {
		return p.report.Fail(infrav1.InfraReachableCondition, err)
	}
	controllerutil.AddFinalizer(p.infraCluster, infrav1.ClusterFinalizer)
	if err := p.report.Save(ctx); err != nil {
		return err
	}
	endpoint, err := want.Sync(ctx, p.infra, existing)
	if err == nil {
		p.infraCluster.Spec.ControlPlaneEndpoint = endpoint
	}
	return err
}

func (p *pass) withoutService(ctx context.Context) error {
	if endpoint := &p.infraCluster.Spec.ControlPlaneEndpoint; endpoint.Host != "" {
		endpoint.Port = cmp.Or(endpoint.Port, services.APIServerPort)
	}
	if !controllerutil.ContainsFinalizer(p.infraCluster, infrav1.ClusterFinalizer) {
		return nil
	}
	return p.removeService(ctx)
}

// removeService also drops the finalizer, which guards nothing else.
func (p *pass) removeService(ctx context.Context) error {
	if err := p.service().Delete(ctx, p.infra); err != nil {
		return err
	}
	controllerutil.RemoveFinalizer(p.infraCluster, infrav1.ClusterFinalizer)
	return nil
}

func (p *pass) service() services.ControlPlane {
	return services.ControlPlane{
		ClusterName:      controllers.ClusterName(p.infraCluster),
		ClusterNamespace: p.infraCluster.Namespace,
		ClusterID:        p.infraCluster.Annotations[infrav1.ClusterID],
		Template:         p.infraCluster.Spec.ControlPlaneServiceTemplate,
		Endpoint:         p.infraCluster.Spec.ControlPlaneEndpoint,
		// CAPK makes a key pair for every cluster that it manages.
		FromCAPK: p.infraCluster.Spec.SSHKeys.DataSecretName != nil,
	}
}
