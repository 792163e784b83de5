package cluster

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/services"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

func (p *pass) syncEndpoint(ctx context.Context) report.Outcome {
	switch serviceType := p.InfraCluster.Spec.ControlPlaneServiceTemplate.Spec.Type; serviceType {
	case "", corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer:
		return report.Outcome{Err: p.syncService(ctx), Reason: infrav1.ReasonAvailable}
	case infrav1.ServiceTypeNone:
		return report.Outcome{
			Err: p.withoutService(ctx), Reason: infrav1.ReasonAvailable, Message: "there is no Service, so the user or the control plane provides the endpoint",
		}
	default:
		return report.Outcome{Err: problem.Stalled(infrav1.ReasonInvalidService,
			"controlPlaneServiceTemplate.spec.type is %q; use ClusterIP, NodePort, LoadBalancer or None", serviceType)}
	}
}

func (p *pass) syncService(ctx context.Context) error {
	want := p.service()
	existing, err := want.Observe(ctx, p.infra)
	if err != nil {
		return err
	}
	controllerutil.AddFinalizer(p.InfraCluster, infrav1.ClusterFinalizer)
	if err := p.report.Save(ctx); err != nil {
		return err
	}
	endpoint, err := want.Sync(ctx, p.infra, existing)
	if err == nil {
		p.InfraCluster.Spec.ControlPlaneEndpoint = endpoint
	}
	return err
}

func (p *pass) withoutService(ctx context.Context) error {
	if endpoint := &p.InfraCluster.Spec.ControlPlaneEndpoint; endpoint.Host != "" {
		endpoint.Port = cmp.Or(endpoint.Port, network.APIServerPort)
	}
	if !controllerutil.ContainsFinalizer(p.InfraCluster, infrav1.ClusterFinalizer) {
		return nil
	}
	return p.removeService(ctx)
}

// removeService also drops the finalizer, which guards nothing else.
func (p *pass) removeService(ctx context.Context) error {
	if err := p.service().Delete(ctx, p.infra); err != nil {
		return err
	}
	controllerutil.RemoveFinalizer(p.InfraCluster, infrav1.ClusterFinalizer)
	return nil
}

func (p *pass) service() services.ControlPlane {
	return services.ControlPlane{
		Cluster:  p.Identity(),
		Template: p.InfraCluster.Spec.ControlPlaneServiceTemplate,
		Endpoint: p.InfraCluster.Spec.ControlPlaneEndpoint,
		// CAPK makes a key pair for every cluster that it manages.
		FromCAPK: p.InfraCluster.Spec.SSHKeys.DataSecretName != nil,
	}
}
