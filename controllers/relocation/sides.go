package relocation

import (
	"cmp"
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/site"
)

// side is the source or the target.
type side struct {
	volumes.Owner
	cluster *clusterv1.Cluster
	// bridge is nil until one has deployed the cluster's driver.
	bridge *infrav1.StorageBridge
	site   site.Site
	// tenant is nil until a step has needed it.
	tenant *tenant
}

func (s *side) object() *clusterv1.Cluster {
	if s == nil {
		return nil
	}
	return s.cluster
}

func (s *side) is(id string) bool { return s != nil && s.ClusterID == id }

func (p *pass) findSides(ctx context.Context) (err error) {
	if p.target, err = p.findSide(ctx, p.request.Spec.TargetCluster); err != nil {
		return err
	}
	p.source, err = p.findSide(ctx, p.request.Spec.SourceCluster)
	return err
}

func (p *pass) findSide(ctx context.Context, name infrav1.ClusterName) (*side, error) {
	key := client.ObjectKey{Namespace: p.request.Namespace, Name: string(name)}
	cluster, err := site.FindCluster(ctx, p.Client, key.Namespace, key.Name)
	if cluster == nil && err == nil {
		// A source that is gone is not asked whether it uses the volume, so the cache's word is not enough.
		cluster, err = site.FindCluster(ctx, p.Live, key.Namespace, key.Name)
	}
	if cluster == nil || err != nil {
		return nil, err
	}
	if err := identity.Verify(ctx, p.Client, cluster); err != nil {
		return nil, err
	}
	var bridges infrav1.StorageBridgeList
	if err := p.Client.List(ctx, &bridges, controllers.OfCluster(key)); err != nil {
		return nil, err
	}
	s := &side{cluster: cluster, Owner: volumes.Owner{
		ClusterID: cluster.Annotations[infrav1.ClusterID], ClusterName: key.Name, ClusterNamespace: key.Namespace,
	}}
	for i := range bridges.Items {
		bridge := &bridges.Items[i]
		if at, pinned := site.OfVolumes(bridge); pinned && volumes.OwnerOf(bridge).Cluster() == s.Cluster() {
			s.Owner, s.bridge, s.site = volumes.OwnerOf(bridge), bridge, at
		}
	}
	return s, nil
}

// owners returns the sides that can own a volume.
func (p *pass) owners() (owners []volumes.Owner) {
	for _, s := range []*side{p.source, p.target} {
		if s != nil && s.ClusterID != "" {
			owners = append(owners, s.Owner)
		}
	}
	return owners
}

func (p *pass) targetCluster() record.Cluster {
	return record.Cluster{Namespace: p.request.Namespace, Name: string(p.request.Spec.TargetCluster), ID: p.selection.Target}
}

// requireTarget says why the target can take no volume, if it cannot.
func (p *pass) requireTarget() error {
	name := p.request.Spec.TargetCluster
	switch {
	case p.selection != nil && !p.target.is(p.selection.Target), p.target != nil && p.target.cluster.DeletionTimestamp != nil:
		return problem.Stalled(infrav1.ReasonWaitingForCluster, "the target, Cluster %s, is gone or being deleted; delete this request", name)
	case p.target == nil:
		return problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for Cluster %s to exist in namespace %s", name, p.request.Namespace)
	case p.target.bridge == nil:
		return problem.Waiting(infrav1.ReasonWaitingForBridge, "waiting for a StorageBridge to deploy the CSI driver of Cluster %s; create one, or see its conditions", name)
	}
	return nil
}

// connect reaches the infra namespace as the target's bridge does. Without that, the source's serves to take reservations off.
func (p *pass) connect(ctx context.Context) (err error) {
	through := p.target
	if err := p.requireTarget(); err != nil {
		if through = p.source; p.selection == nil || through == nil || through.bridge == nil {
			return err
		}
	}
	if p.infra, err = through.site.ConnectFor(ctx, p.Connector, client.ObjectKeyFromObject(p.request)); err != nil {
		return err
	}
	if p.selection == nil {
		return p.requireSharedInfra(ctx)
	}
	return site.Site{Object: p.request}.Verify(ctx, p.infra)
}

// requireSharedInfra goes by the source's pin, so it needs neither its credential nor its infra cluster.
func (p *pass) requireSharedInfra(ctx context.Context) error {
	if p.source == nil {
		return nil
	}
	found, err := p.infra.Identity(ctx)
	if err != nil {
		return err
	}
	pinned, _ := record.ReadInfra(p.source.cluster) // A pin that cannot be read is reported by those who keep it.
	if bridge := p.source.bridge; bridge != nil {
		own, _ := record.ReadInfra(bridge)
		pinned = cmp.Or(own, pinned)
	}
	source, target := p.source.ClusterName, p.target.ClusterName
	switch {
	case pinned != nil && !pinned.Same(found):
		return problem.Stalled(infrav1.ReasonDifferentInfra, "Cluster %s runs on the infra cluster at %s, and Cluster %s on another at %s; "+
			"a relocation copies no data, so use a backup tool", source, pinned.Server, target, found.Server)
	case p.source.bridge != nil && p.source.site.Namespace != p.infra.Namespace():
		return problem.Stalled(infrav1.ReasonDifferentInfra, "Cluster %s has its volumes in infra namespace %s, and Cluster %s in %s; "+
			"a relocation copies no data, so use a backup tool", source, p.source.site.Namespace, target, p.infra.Namespace())
	}
	return nil
}
