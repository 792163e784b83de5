// Package controllers holds what the reconcilers in its subpackages share.
package controllers

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apilabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/clock"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Every reconciler reads Clusters, stamps their ID, reads kubeconfigs, and records Events.
//
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch
// +kubebuilder:rbac:groups="";events.k8s.io,resources=events,verbs=create;patch
//
// The metrics endpoint checks its callers.
//
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Shared is what the manager hands to each reconciler's Setup.
type Shared struct {
	// Infra connects to infra clusters, and Tenants to tenant clusters.
	Infra   *infracluster.Pool
	Tenants *tenants.Pool
	// Clock tells the time for every grace period and timeout.
	Clock clock.PassiveClock
	// Keys are the operator's own topology keys.
	Keys topology.Keys
	// Concurrency is how many objects of one kind and cluster are reconciled at once.
	Concurrency int
	// Namespaces limits a cache of a reconciler's own as the manager's is limited. Nil means every namespace.
	Namespaces map[string]cache.Config

	watchFilter string
	// labelled holds the caches of LabelledCache, by selector.
	labelled map[string]cache.Cache
}

// Skips is true of an object that this manager must not touch: one that --watch-filter leaves to another manager, or one
// that clusterctl is deleting because it lives on in another management cluster.
func (s Shared) Skips(obj metav1.Object) bool {
	_, moved := obj.GetAnnotations()[clusterctlv1.DeleteForMoveAnnotation]
	return moved || !s.passesFilter(obj)
}

func (s Shared) passesFilter(obj metav1.Object) bool {
	return s.watchFilter == "" || labels.HasWatchLabel(obj, s.watchFilter)
}

// LabelledCache returns the one cache of the objects that a selector admits, so that other people's Secrets cost no memory.
func (s Shared) LabelledCache(mgr ctrl.Manager, selector string) (cache.Cache, error) {
	if labelled := s.labelled[selector]; labelled != nil {
		return labelled, nil
	}
	parsed, err := apilabels.Parse(selector)
	if err != nil {
		return nil, err
	}
	labelled, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(),
		DefaultNamespaces: maps.Clone(s.Namespaces), DefaultLabelSelector: parsed, DefaultTransform: cache.TransformStripManagedFields(),
	})
	if err != nil {
		return nil, err
	}
	s.labelled[selector] = labelled
	return labelled, mgr.Add(labelled)
}
