package storagebridge

import (
	"context"
	"errors"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/rules/classes"
)

// lookup is what one pass learnt of the infra cluster's storage.
type lookup struct {
	classes.Infra
	// err says why the rest cannot be believed.
	err error
	// gap says why StorageProfiles or hosts are missing. Most classes can be judged without.
	gap error
}

func (p *pass) lookUp(ctx context.Context) lookup {
	found := lookup{Infra: classes.Infra{Keys: p.Keys}}
	err := p.infraErr
	if err == nil {
		var read volumes.Catalog
		read, err = volumes.ReadCatalog(ctx, p.infra, p.Keys)
		found.Infra, found.gap = read.Infra, errors.Join(read.Gaps...)
	}
	if found.err = err; err != nil {
		_ = p.report.Fail(infrav1.InfraReachableCondition, err)
	} else {
		p.report.True(infrav1.InfraReachableCondition, infrav1.ReasonConnected, "")
	}
	return found
}
