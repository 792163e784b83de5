package cloudprovider

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ownMark tells our move label from an operator's. clusterctl ignores the value.
const ownMark = "berth"

// markForMove has clusterctl move a credential along with its namespace, whose objects are its only users. One that other
// namespaces may use must stay, as a move deletes it at the source. It is a label because an owner reference would have the
// Secret deleted with the cluster, whose clean-up needs it.
func (p Policy) markForMove(ctx context.Context, management client.Client, secret *corev1.Secret) {
	shared := slices.Contains(p.CredentialNamespaces, secret.Namespace)
	mark, marked := secret.Labels[clusterctlv1.ClusterctlMoveLabel]
	if shared && mark != ownMark || !shared && marked {
		return
	}
	changed := secret.DeepCopy()
	if shared {
		delete(changed.Labels, clusterctlv1.ClusterctlMoveLabel)
	} else {
		metav1.SetMetaDataLabel(&changed.ObjectMeta, clusterctlv1.ClusterctlMoveLabel, ownMark)
	}
	// The credential works without its label, so a refusal must not stop its users. Their next reconcile tries again.
	err := management.Patch(ctx, changed, client.MergeFromWithOptions(secret, client.MergeFromWithOptimisticLock{}))
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		ctrl.LoggerFrom(ctx).Error(err, "Labelling a credential for clusterctl move", "secret", client.ObjectKeyFromObject(secret))
	}
}
