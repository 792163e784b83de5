package storagebridge

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/labels"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider"
	"github.com/capi-berth/berth/internal/classes"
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
		err = found.read(ctx, p.infra)
	}
	if found.err = err; err != nil {
		_ = p.report.Fail(infrav1.InfraReachableCondition, err)
	} else {
		p.report.True(infrav1.InfraReachableCondition, infrav1.ReasonConnected, "")
	}
	return found
}

func (l *lookup) read(ctx context.Context, infra *cloudprovider.Infra) error {
	storageClasses, err := infra.StorageClasses().List(ctx, labels.Everything())
	if err != nil {
		return err
	}
	profiles, profilesErr := infra.StorageProfiles().List(ctx, labels.Everything())
	hosts, hostsErr := infra.Hosts().List(ctx, labels.Everything())
	for _, err := range []error{profilesErr, hostsErr} {
		if err != nil && !cloudprovider.IsUnreadable(err) {
			return err
		}
	}
	l.gap = errors.Join(profilesErr, hostsErr)
	for _, class := range storageClasses {
		l.Classes = append(l.Classes, *class)
	}
	for _, profile := range profiles {
		l.Profiles = append(l.Profiles, *profile)
	}
	for _, host := range hosts {
		l.Hosts = append(l.Hosts, host.Labels)
	}
	return nil
}
