package controllers

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// tenantKubeconfigs reads tenants' kubeconfig Secrets under the policy for infra credentials. A team can write its own,
// and one that names the manager's token file would send that token to a server of the team's choice.
type tenantKubeconfigs struct {
	client.Reader
	policy   infracluster.Policy
	recorder events.EventRecorder
}

func (k tenantKubeconfigs) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if err := k.Reader.Get(ctx, key, obj, opts...); err != nil {
		return err
	}
	_, _, err := k.policy.ParseKey(obj.(*corev1.Secret), secret.KubeconfigDataName)
	if p := problem.As(err); p != nil {
		k.recorder.Eventf(obj, nil, corev1.EventTypeWarning, p.Reason, "Connect", "%s", p.Message)
	}
	return err
}
