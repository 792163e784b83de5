// Package credential keeps an infra credential's Secret for as long as anything needs it, and has clusterctl move it.
package credential

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters;kubevirtmachines;kubevirtmachinetemplates;storagebridges,verbs=list;watch

// ownMark tells our move label from an operator's. clusterctl ignores the value.
const ownMark = "berth"

// reconciler goes by the Secrets and not by their users, because many share one, and a user can vanish unseen, as it does
// in clusterctl move.
type reconciler struct{ *controllers.Base }

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	users, err := usersOf(ctx, r.Client, req.NamespacedName, client.MatchingFields{index: req.String()}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return ctrl.Result{}, err
	}
	secret, err := r.read(ctx, req.NamespacedName, users)
	if secret == nil {
		return ctrl.Result{}, problem.Transient(err) // Its users report it.
	}
	wanted := r.marked(secret, users)
	if releases(secret, wanted) {
		// The cache may lag, and another manager may serve other namespaces.
		if users, err = usersOf(ctx, r.Live, req.NamespacedName, scopeOf(secret)); err != nil {
			return ctrl.Result{}, err
		}
		wanted = r.marked(secret, users)
	}
	if equality.Semantic.DeepEqual(secret.ObjectMeta, wanted.ObjectMeta) {
		return ctrl.Result{}, nil
	}
	err = r.Client.Patch(ctx, wanted, client.MergeFromWithOptions(secret, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		ctrl.LoggerFrom(ctx).Info("Marked the credential", "held", wanted.Labels[infrav1.HeldLabel] != "", "moves", wanted.Labels[clusterctlv1.ClusterctlMoveLabel] != "")
	} else if apierrors.IsConflict(err) {
		return ctrl.Result{}, nil // The event of the write that won is on its way.
	}
	return ctrl.Result{}, client.IgnoreNotFound(err)
}

// read returns nil if there is no such Secret. It watches one only while that has users.
func (r *reconciler) read(ctx context.Context, name client.ObjectKey, users []user) (*corev1.Secret, error) {
	if len(users) == 0 {
		r.Connector.Release(name)
		secret := &corev1.Secret{}
		return infracluster.OrNil(secret, r.Live.Get(ctx, name, secret))
	}
	session := r.Connector.Begin(name)
	defer session.End()
	return infracluster.OrNil(session.Secret(ctx, name))
}

// marked returns the Secret with the marks that its users call for. A reference without a grant counts for nothing, or any
// team could pin any Secret.
func (r *reconciler) marked(secret *corev1.Secret, users []user) *corev1.Secret {
	wanted, dependents, named := secret.DeepCopy(), sets.New[string](), false
	for _, u := range users {
		granted := infracluster.Grants(secret, u.namespace) && r.Infra.Policy().Admits(u.namespace, client.ObjectKeyFromObject(secret)) == nil
		if named = named || granted; u.dependent && (granted || infracluster.UsedBy(secret, u.namespace)) {
			dependents.Insert(u.namespace)
		}
	}
	if dependents.Len() == 0 {
		controllerutil.RemoveFinalizer(wanted, infrav1.VolumesFinalizer)
		delete(wanted.Labels, infrav1.HeldLabel)
	} else if secret.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(wanted, infrav1.VolumesFinalizer)
		metav1.SetMetaDataLabel(&wanted.ObjectMeta, infrav1.HeldLabel, "true")
	}
	delete(wanted.Annotations, infrav1.UsedByAnnotation)
	if others := sets.List(dependents.Delete(secret.Namespace)); len(others) > 0 {
		metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, infrav1.UsedByAnnotation, strings.Join(others, ","))
	}
	markForMove(wanted, named)
	return wanted
}

// markForMove has clusterctl move a credential along with its namespace. One that other namespaces may use must stay, as a
// move deletes it at the source. It is a label because an owner reference would have the Secret deleted with the cluster,
// whose clean-up needs it.
func markForMove(secret *corev1.Secret, named bool) {
	mark, marked := secret.Labels[clusterctlv1.ClusterctlMoveLabel]
	switch shared := isShared(secret); {
	case shared && mark == ownMark:
		delete(secret.Labels, clusterctlv1.ClusterctlMoveLabel)
	case !shared && !marked && named:
		metav1.SetMetaDataLabel(&secret.ObjectMeta, clusterctlv1.ClusterctlMoveLabel, ownMark)
	}
}

func isShared(secret *corev1.Secret) bool {
	return secret.Annotations[infrav1.SharedWithAnnotation]+secret.Annotations[infrav1.UsedByAnnotation] != ""
}

// releases is true if some namespace would no longer hold the Secret.
func releases(secret, wanted *corev1.Secret) bool {
	return len(wanted.Finalizers) < len(secret.Finalizers) || slices.ContainsFunc(strings.Split(secret.Annotations[infrav1.UsedByAnnotation], ","),
		func(namespace string) bool { return namespace != "" && !infracluster.UsedBy(wanted, namespace) })
}

func scopeOf(secret *corev1.Secret) client.InNamespace {
	if isShared(secret) {
		return metav1.NamespaceAll
	}
	return client.InNamespace(secret.Namespace)
}
