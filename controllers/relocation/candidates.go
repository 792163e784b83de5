package relocation

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

// candidate is a claim that a request could pick.
type candidate struct {
	name   infrav1.ClaimReference
	labels map[string]string
	// volume is empty for another driver's claim.
	volume string
	// bound is false of a claim that has no volume yet, and of one that was deleted.
	bound bool
}

// recordedClaims returns the source's claims as the infra volumes remember them.
func (p *pass) recordedClaims(c *catalogue) (claims []candidate) {
	for _, id := range slices.Sorted(maps.Keys(c.volumes)) {
		volume := c.volumes[id]
		if claim := volume.Tenancy.Claim; claim != nil && p.fromSource(c, volume) {
			claims = append(claims, candidate{name: claimName(claim), labels: claim.Labels, volume: id, bound: volume.Tenancy.Use == record.UseBound})
		}
	}
	return claims
}

// liveClaims returns the source's claims in the namespaces that the request names.
func (p *pass) liveClaims(ctx context.Context) (claims []candidate, err error) {
	namespaces := sets.New[string]()
	for _, claim := range p.request.Spec.Claims {
		namespaces.Insert(claim.Namespace)
	}
	if selector := p.request.Spec.Selector; selector != nil {
		namespaces.Insert(selector.Namespace)
	}
	t, err := p.tenantOf(ctx, p.source)
	if err != nil {
		return nil, err
	}
	var pvs corev1.PersistentVolumeList
	if err := t.Live.List(ctx, &pvs); err != nil {
		return nil, fmt.Errorf("reading from Cluster %s: %w", p.source.ClusterName, err)
	}
	handles := map[string]string{}
	for i := range pvs.Items {
		pv := &pvs.Items[i]
		handles[pv.Name] = record.Handle(pv)
		// An application may be removed first, and leave its retained volume.
		if ref := pv.Spec.ClaimRef; ref != nil && pv.Status.Phase == corev1.VolumeReleased && record.Handle(pv) != "" {
			claims = append(claims, candidate{name: infrav1.ClaimReference{Namespace: ref.Namespace, Name: ref.Name}, volume: record.Handle(pv)})
		}
	}
	for _, namespace := range sets.List(namespaces) {
		var list corev1.PersistentVolumeClaimList
		if err := t.Live.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, fmt.Errorf("reading from Cluster %s: %w", p.source.ClusterName, err)
		}
		for _, claim := range list.Items {
			found := candidate{name: infrav1.ClaimReference{Namespace: namespace, Name: claim.Name}, labels: claim.Labels}
			// Only a binding counts: anybody may write another's volume into a claim.
			if found.bound = claim.Status.Phase == corev1.ClaimBound; found.bound {
				found.volume = handles[claim.Spec.VolumeName]
			}
			claims = append(claims, found)
		}
	}
	return claims, nil
}
