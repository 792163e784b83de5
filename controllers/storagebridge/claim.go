package storagebridge

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/internal/problem"
)

// claimCluster makes this the cluster's one bridge. The owner reference also makes clusterctl move take it along.
func (p *pass) claimCluster(ctx context.Context) error {
	if p.cluster == nil {
		return problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for Cluster %s to exist", p.bridge.Spec.ClusterName)
	}
	var bridges infrav1.StorageBridgeList
	if err := p.client.List(ctx, &bridges, controllers.OfCluster(client.ObjectKeyFromObject(p.cluster)), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	if first := slices.MinFunc(append(bridges.Items, *p.bridge), incumbentFirst); first.Name != p.bridge.Name {
		return problem.Stalled(infrav1.ReasonDuplicateBridge, "StorageBridge %s already serves Cluster %s; delete one of the two", first.Name, p.cluster.Name)
	}

	// A bridge that has outlived its Cluster must not hand the ID to a new one of the same name.
	var known []client.Object
	if slices.ContainsFunc(p.bridge.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == p.cluster.UID }) {
		known = append(known, p.bridge)
	}
	id, err := identity.Ensure(ctx, p.client, p.cluster, known...)
	if err != nil {
		return err
	}
	p.driver.ClusterID = id
	metav1.SetMetaDataAnnotation(&p.bridge.ObjectMeta, infrav1.ClusterID, id)
	metav1.SetMetaDataLabel(&p.bridge.ObjectMeta, clusterv1.ClusterNameLabel, p.cluster.Name)
	if err := controllerutil.SetOwnerReference(p.cluster, p.bridge, p.client.Scheme()); err != nil {
		return err
	}
	return p.report.Save(ctx)
}

// incumbentFirst goes by the ID before the age, as a move or a restore changes creation times.
func incumbentFirst(a, b infrav1.StorageBridge) int {
	newcomer := func(bridge *infrav1.StorageBridge) int {
		if bridge.Annotations[infrav1.ClusterID] == "" {
			return 1
		}
		return 0
	}
	return cmp.Or(newcomer(&a)-newcomer(&b), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}
