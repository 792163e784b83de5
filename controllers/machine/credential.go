package machine

import (
	"cmp"
	"context"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// connect calls use with the first of the sites that leads to the machine's infra cluster, and returns that one.
func (p *pass) connect(ctx context.Context, sites []site.Site, use func(site.Site) error) (_ site.Site, first error) {
	for _, at := range sites {
		var err error
		if p.infra, err = at.Connect(ctx, p.session); err == nil {
			err = use(at)
		}
		if !infracluster.IsUnavailable(err) {
			return at, err
		}
		first = cmp.Or(first, err)
	}
	return site.Site{}, first
}

// keepCredential notes a credential that works, since a deletion may come after the cluster's objects have gone.
func (p *pass) keepCredential(at site.Site) {
	p.machine.Spec.InfraClusterSecretRef = at.SecretRef
	if at.SecretRef == nil {
		delete(p.machine.Annotations, infrav1.InheritedCredentialAnnotation)
	} else if at.Cluster != nil {
		p.machine.Annotations[infrav1.InheritedCredentialAnnotation] = at.Credential()
	}
}
