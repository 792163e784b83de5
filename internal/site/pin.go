package site

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/safely"
)

func isPinned(obj metav1.Object) bool {
	_, pinned := obj.GetAnnotations()[infrav1.InfraAnnotation]
	return pinned
}

// Verify makes sure that infra is the cluster and namespace that were used before. Nothing may be taken for absent until
// it has: in another cluster, everything is.
func (s Site) Verify(ctx context.Context, infra *infracluster.Access) error {
	// An object with a pin of its own keeps to its namespace, whatever the credential now says.
	obj, name, namespace := s.Object, s.Object.GetName(), infra.Namespace()
	if !isPinned(obj) && s.Cluster != nil {
		obj, name, namespace = s.Cluster, "Cluster "+s.Cluster.Name, infra.HomeNamespace()
	}
	if !isPinned(obj) {
		return nil
	}
	found, err := infra.Identity(ctx)
	if err != nil {
		return err
	}
	return check(obj, name, found, namespace)
}

func check(obj metav1.Object, name string, found record.Infra, namespace string) error {
	switch last, err := record.ReadInfra(obj); {
	case err != nil:
		return problem.Stalled(infrav1.ReasonInfraChanged, "%v", err)
	case last == nil:
	case !last.Same(found):
		return problem.Stalled(infrav1.ReasonInfraChanged,
			"%s belongs to the infra cluster that was at %s, and now reaches another at %s; set infraClusterSecretRef to a credential for "+
				"the first that may read namespace kube-system, or remove the annotation %s if they are the same",
			name, last.Server, found.Server, infrav1.InfraAnnotation)
	case cmp.Or(pinnedNamespace(obj), namespace) != namespace:
		return problem.Stalled(infrav1.ReasonInfraChanged,
			"%s belongs to the infra namespace %s, and its spec or credential now names %s; change that back, "+
				"or, only if it has no VM, Service or volume in %[2]s, remove the annotation %[4]s",
			name, pinnedNamespace(obj), namespace, infrav1.InfraNamespaceAnnotation)
	}
	return nil
}

// Pin notes on the object, for the caller to save, the place that has passed Verify. It stores the Cluster's pin itself,
// which the Cluster's next objects start from.
func (s Site) Pin(ctx context.Context, management client.Writer, infra *infracluster.Access) error {
	found, err := infra.Identity(ctx)
	if err != nil {
		return err
	}
	if s.Cluster != nil && check(s.Cluster, "", found, infra.HomeNamespace()) == nil {
		next := &metav1.ObjectMeta{Annotations: maps.Clone(s.Cluster.Annotations)}
		if pin(next, found, infra.HomeNamespace()); !maps.Equal(next.Annotations, s.Cluster.Annotations) {
			if err := safely.Patch(ctx, management, s.Cluster, func() { s.Cluster.Annotations = next.Annotations }); err != nil {
				return fmt.Errorf("pinning the infra cluster of Cluster %s: %w", s.Cluster.Name, err)
			}
		}
	}
	pin(s.Object, found, infra.Namespace())
	return nil
}

// pin follows a new address or CA, for which the UID has vouched.
func pin(obj metav1.Object, found record.Infra, namespace string) {
	if last, _ := record.ReadInfra(obj); last != nil {
		found.UID = cmp.Or(found.UID, last.UID)
	}
	found.Write(obj)
	annotations.AddAnnotations(obj, map[string]string{infrav1.InfraNamespaceAnnotation: namespace})
}
