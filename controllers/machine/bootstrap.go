package machine

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

const (
	// bootstrapKey is where Cluster API's bootstrap providers put the userdata.
	bootstrapKey = "value"
	// unbooted is more VMs than wait for their first boot at one time. Beyond it, a pass costs one more read.
	unbooted = 4096
)

func (p *pass) bootstrapSecret() client.ObjectKey {
	return client.ObjectKey{Namespace: p.owner.Namespace, Name: ptr.Deref(p.owner.Spec.Bootstrap.DataSecretName, "")}
}

func (p *pass) userdata(ctx context.Context) ([]byte, error) {
	name, secret := p.bootstrapSecret(), &corev1.Secret{}
	if name.Name == "" {
		return nil, problem.Waiting(infrav1.ReasonWaitingForBootstrapData, "waiting for Machine %s to get its bootstrap data", p.owner.Name)
	}
	switch err := p.Client.Get(ctx, name, secret); {
	case apierrors.IsNotFound(err):
		return nil, problem.Unwatched(infrav1.ReasonWaitingForBootstrapData,
			"the bootstrap Secret %s does not exist; create it if it is your own, or else delete the Machine, which has no VM yet", name.Name)
	case err != nil:
		return nil, fmt.Errorf("reading the bootstrap Secret %s: %w", name.Name, err)
	case len(secret.Data[bootstrapKey]) == 0:
		return nil, problem.Unwatched(infrav1.ReasonWaitingForBootstrapData, "the bootstrap Secret %s needs the key %s", name.Name, bootstrapKey)
	}
	return secret.Data[bootstrapKey], nil
}

// followBootstrap keeps the userdata current until the VM's first boot, as a token in it may be replaced while the VM waits. That
// takes a watch of its own, which a VM that is about to run is spared.
func (p *pass) followBootstrap(ctx context.Context, owner vms.Owner) error {
	booted := p.machine.Status.Initialization.Provisioned != nil || p.owner.Status.NodeRef.IsDefined() || !p.found.RunningSince().IsZero()
	if booted || p.bootstrapSecret().Name == "" {
		p.followed.Remove(p.machine.UID)
		return nil
	}
	if cause := problem.As(p.found.running.Err); (cause == nil || !cause.Stalled) && p.report.Before(p.found.VM.CreationTimestamp.Add(routineGracePeriod)) {
		return nil
	}
	secret, err := infracluster.OrNil(p.session.Secret(ctx, p.bootstrapSecret()))
	if err != nil || secret == nil || len(secret.Data[bootstrapKey]) == 0 {
		return err
	}
	if version, _ := p.followed.Get(p.machine.UID); version == secret.ResourceVersion {
		return nil
	}
	renewed, err := vms.RenewUserdata(ctx, p.infra, owner, secret.Data[bootstrapKey])
	if err != nil {
		return err
	}
	if p.followed.Add(p.machine.UID, secret.ResourceVersion); renewed {
		ctrl.LoggerFrom(ctx).Info("Gave the VM its new bootstrap data")
	}
	return nil
}
