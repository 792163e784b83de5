package storagebridge

import (
	"context"
	"errors"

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
	if p.infraErr != nil {
		return lookup{Infra: classes.Infra{Keys: p.Keys}, err: p.infraErr}
	}
	read, err := volumes.ReadCatalog(ctx, p.infra, p.Keys)
	return lookup{read.Infra, err, errors.Join(read.Gaps...)}
}
