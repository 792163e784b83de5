package storagebridge

import (
	"cmp"
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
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
	if p.Cluster == nil {
		return problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for Cluster %s to exist", p.bridge.Spec.ClusterName)
	}
	var bridges infrav1.StorageBridgeList
	if err := p.Client.List(ctx, &bridges, controllers.OfCluster(client.ObjectKeyFromObject(p.Cluster)), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	if first := slices.MinFunc(append(bridges.Items, *p.bridge), incumbentFirst); first.Name != p.bridge.Name {
		return problem.Stalled(infrav1.ReasonDuplicateBridge, "StorageBridge %s already serves Cluster %s; delete this one, and make your changes there", first.Name, p.Cluster.Name)
	}

	id, err := identity.Ensure(ctx, p.Client, p.Cluster)
	if identity.IsDuplicate(err) {
		return errors.Join(err, p.stopController(ctx))
	} else if err != nil {
		return err
	}
	p.driver.ClusterID = id
	identity.Stamp(p.bridge, p.Cluster, id)
	metav1.SetMetaDataLabel(&p.bridge.ObjectMeta, clusterv1.ClusterNameLabel, p.Cluster.Name)
	if err := controllerutil.SetOwnerReference(p.Cluster, p.bridge, p.Client.Scheme()); err != nil {
		return err
	}
	return p.report.Save(ctx)
}

// stopController is for a copy that was deployed before copies were refused. Its tenant could delete the original's volumes.
func (p *pass) stopController(ctx context.Context) error {
	deployment := &appsv1.Deployment{}
	if err := p.readOwned(ctx, p.driver.Meta().Name, deployment); err != nil || deployment.UID == "" {
		return err
	}
	return client.IgnoreNotFound(p.Client.Delete(ctx, deployment))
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
