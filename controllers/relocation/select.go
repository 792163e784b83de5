package relocation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/site"
)

// catalogue is what a request chooses from. It is read without any cache, as the choice is final.
type catalogue struct {
	// volumes are the bridged volumes of the infra namespace.
	volumes map[string]*volumes.Movable
	// unreadable says why a DataVolume is not among them.
	unreadable map[string]error
	// living holds the IDs of the Clusters in the request's namespace.
	living sets.Set[string]
	// claims are the source's.
	claims []candidate
}

// selectVolumes makes the request's one choice. A refusal is final too: a request that went on looking would strike when
// a volume next came to the source, perhaps months later.
func (p *pass) selectVolumes(ctx context.Context) error {
	if err := p.rules.Validate(); err != nil {
		return problem.Stalled(infrav1.ReasonInvalidKey, "spec.claimMetadata: %v", err)
	}
	c, err := p.readCatalogue(ctx)
	if err != nil {
		return err
	}
	if err := (site.Site{Object: p.request}).Pin(ctx, p.Client, p.infra); err != nil {
		return err
	}
	chosen, err := p.choose(c)
	p.selection = &record.Selection{Target: p.target.ClusterID, Volumes: chosen}
	if err != nil {
		p.selection.Volumes, p.selection.Refusal = nil, fmt.Sprintf("%.2000s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return nil
}

func (p *pass) readCatalogue(ctx context.Context) (*catalogue, error) {
	c := &catalogue{volumes: map[string]*volumes.Movable{}, unreadable: map[string]error{}, living: sets.New[string]()}
	var clusters clusterv1.ClusterList
	if err := p.Live.List(ctx, &clusters, client.InNamespace(p.request.Namespace)); err != nil {
		return nil, err
	}
	for _, cluster := range clusters.Items {
		c.living.Insert(cluster.Annotations[infrav1.ClusterID])
	}
	all, err := volumes.FetchAll(ctx, p.infra.Connection)
	if err != nil {
		return nil, err
	}
	for i := range all {
		if volume, err := volumes.MovableOf(&all[i], p.request.Namespace, p.owners()...); err != nil {
			c.unreadable[all[i].Name] = err
		} else if volume != nil {
			c.volumes[volume.ID] = volume
		}
	}
	if p.source == nil || p.failover() {
		c.claims = p.recordedClaims(c)
		return c, nil
	}
	c.claims, err = p.liveClaims(ctx)
	return c, err
}

// choose returns the volumes in the order of their names. One that is named outright keeps the claim given there.
func (p *pass) choose(c *catalogue) ([]record.Selected, error) {
	spec := p.request.Spec
	var refusals []error
	picked, err := p.bySelector(c)
	refusals = append(refusals, err)
	for _, name := range spec.Claims {
		claim, err := p.byName(c, name)
		picked, refusals = append(picked, claim), append(refusals, err)
	}
	for _, named := range spec.Volumes {
		claim, err := p.byVolume(c, named)
		picked, refusals = append(picked, claim), append(refusals, err)
	}
	if err := errors.Join(refusals...); err != nil {
		return nil, err
	}

	chosen := map[string]record.Selected{}
	for _, claim := range picked {
		chosen[claim.volume] = record.Selected{Volume: claim.volume, From: c.volumes[claim.volume].Tenancy.Cluster.ID, Claim: claim.name}
	}
	if len(chosen) > infrav1.MaxRelocatedClaims {
		return nil, fmt.Errorf("%d claims match, and one request moves at most %d", len(chosen), infrav1.MaxRelocatedClaims)
	}
	sorted := slices.SortedFunc(maps.Values(chosen), func(a, b record.Selected) int { return cmp.Compare(a.Volume, b.Volume) })
	for i, v := range sorted {
		if other := slices.IndexFunc(sorted[:i], func(other record.Selected) bool { return other.Claim == v.Claim }); other >= 0 {
			return nil, fmt.Errorf("volumes %s and %s would both become claim %s; give one of them another claim in spec.volumes", sorted[other].Volume, v.Volume, v.Claim)
		}
	}
	return sorted, nil
}

// bySelector passes over claims without data, and those that an earlier move has left behind.
func (p *pass) bySelector(c *catalogue) (picked []candidate, err error) {
	spec := p.request.Spec.Selector
	if spec == nil {
		return nil, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(&spec.LabelSelector)
	if err != nil {
		return nil, fmt.Errorf("spec.selector: %w", err)
	}
	for _, claim := range c.claims {
		if !claim.bound || claim.name.Namespace != spec.Namespace || !selector.Matches(labels.Set(claim.labels)) {
			continue
		}
		if volume := c.volumes[claim.volume]; volume == nil {
			err = errors.Join(err, p.unknownVolume(c, claim))
		} else if p.fromSource(c, volume) {
			picked = append(picked, claim)
		}
	}
	if len(picked) == 0 && err == nil {
		err = fmt.Errorf("no volume of Cluster %s has a claim in namespace %s that matches the selector", p.request.Spec.SourceCluster, spec.Namespace)
	}
	return picked, err
}

func (p *pass) byName(c *catalogue, name infrav1.ClaimReference) (candidate, error) {
	named := slices.DeleteFunc(slices.Clone(c.claims), func(claim candidate) bool { return claim.name != name })
	if slices.ContainsFunc(named, func(claim candidate) bool { return claim.bound }) {
		named = slices.DeleteFunc(named, func(claim candidate) bool { return !claim.bound })
	}
	switch {
	case len(named) == 0:
		return candidate{}, fmt.Errorf("no volume of Cluster %s in infra namespace %s has the claim %s; see `berth volumes`",
			p.request.Spec.SourceCluster, p.infra.Namespace(), name)
	case len(named) > 1:
		return candidate{}, fmt.Errorf("volumes %s and %s have both had the claim %s; name one in spec.volumes, in place of the claim", named[0].volume, named[1].volume, name)
	}
	volume := c.volumes[named[0].volume]
	if volume == nil {
		return candidate{}, p.unknownVolume(c, named[0])
	}
	if !p.fromSource(c, volume) {
		return candidate{}, fmt.Errorf("the volume of claim %s now belongs to %s", name, describeCluster(volume.Tenancy.Cluster))
	}
	return named[0], nil
}

func (p *pass) byVolume(c *catalogue, named infrav1.VolumeReference) (candidate, error) {
	claim, volume := candidate{name: named.Claim, volume: named.Name}, c.volumes[named.Name]
	// What is another namespace's is not told from what is absent.
	if volume == nil {
		return claim, cmp.Or(c.unreadable[named.Name], fmt.Errorf("infra namespace %s has no volume %s of a cluster in namespace %s; see `berth volumes`",
			p.infra.Namespace(), named.Name, p.request.Namespace))
	}
	tenancy := volume.Tenancy
	switch owner := tenancy.Cluster; {
	case p.target.is(owner.ID) && tenancy.Move == nil && tenancy.Use != record.UseNone:
		return claim, fmt.Errorf("the target has a PersistentVolume for volume %s already", named.Name)
	case c.living.Has(owner.ID) && !p.source.is(owner.ID) && !p.target.is(owner.ID):
		return claim, fmt.Errorf("volume %s belongs to %s, which must be named as sourceCluster", named.Name, describeCluster(owner))
	case claim.name == infrav1.ClaimReference{} && tenancy.Claim == nil:
		return claim, fmt.Errorf("no claim is recorded for volume %s; give it one in spec.volumes", named.Name)
	case claim.name == infrav1.ClaimReference{}:
		claim.name = claimName(tenancy.Claim)
	}
	return claim, nil
}

func (p *pass) unknownVolume(c *catalogue, claim candidate) error {
	switch {
	case !claim.bound:
		return fmt.Errorf("claim %s is not bound, so it has no data to move", claim.name)
	case claim.volume == "":
		return fmt.Errorf("claim %s is not served by %s, so its data would have to be copied", claim.name, infrav1.CSIDriverName)
	}
	return cmp.Or(c.unreadable[claim.volume],
		fmt.Errorf("claim %s has the volume %s, which is not the source's in infra namespace %s", claim.name, claim.volume, p.infra.Namespace()))
}

// fromSource is true of the source's volumes, and of those that stopped halfway from there to the target.
func (p *pass) fromSource(c *catalogue, volume *volumes.Movable) bool {
	from := volume.Tenancy.Cluster
	if move := volume.Tenancy.Move; move != nil && p.target.is(from.ID) {
		from = move.From
	}
	if p.source != nil {
		return p.source.is(from.ID)
	}
	return from.Namespace == p.request.Namespace && from.Name == string(p.request.Spec.SourceCluster) && !c.living.Has(from.ID)
}
