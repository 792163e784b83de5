package volumes

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Catalog is an infra cluster's StorageClasses, with what helps to judge them.
type Catalog struct {
	classes.Infra
	// Gaps say why StorageProfiles or hosts are missing. Most classes can be judged without.
	Gaps []error
}

// ReadCatalog fails unless the StorageClasses could be read.
func ReadCatalog(ctx context.Context, infra *infracluster.Access, keys topology.Keys) (Catalog, error) {
	var found Catalog
	storageClasses, err := infra.StorageClasses().List(ctx, labels.Everything())
	if err != nil {
		return found, err
	}
	profiles, profilesErr := infracluster.Of[*cdiv1.StorageProfile](infra).List(ctx, labels.Everything())
	hosts, hostsErr := vms.RequireHosts(ctx, infra, keys)
	for _, err := range []error{profilesErr, hostsErr} {
		if infracluster.IsUnreadable(err) {
			found.Gaps = append(found.Gaps, err)
		} else if err != nil {
			return found, err
		}
	}
	for _, class := range storageClasses {
		found.Classes = append(found.Classes, *class)
	}
	for _, profile := range profiles {
		found.Profiles = append(found.Profiles, *profile)
	}
	found.Hosts = hosts
	return found, nil
}
