package controller

import (
	"context"
	"maps"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

const sharingIsOff = "this cluster may not have filesystems on several nodes at once; have its operator set spec.sharedFilesystems on the StorageBridge"

// admitShare refuses a new shared filesystem, and names the tenant's classes that would work.
func (c Config) admitShare(infraClass string) error {
	if c.SharedFilesystems == nil {
		// After InvalidArgument the provisioner would not ask again for minutes.
		return status.Errorf(codes.FailedPrecondition, "%s, or use ReadWriteOnce or volumeMode: Block", sharingIsOff)
	}
	if class := c.propagated(infraClass); class != nil && class.CanShare {
		return nil
	}
	working := sets.New[string]()
	for _, class := range c.Classes {
		if class.CanShare {
			working.Insert(class.Name)
		}
	}
	return invalid("infra class %q has no NFS exports, which a filesystem on several nodes needs; the classes that have are: %s", infraClass, listed(sets.List(working)))
}

// publishShare hot-plugs nothing, so the worker stays free to migrate.
func (s *service) publishShare(ctx context.Context, id, vm string, readOnly bool) (map[string]string, error) {
	config, err := s.config.read()
	if err != nil {
		return nil, err
	}
	if config.SharedFilesystems == nil {
		return nil, status.Error(codes.FailedPrecondition, sharingIsOff)
	}
	share, err := s.backend.Mount(ctx, id, vm, readOnly)
	published := map[string]string{
		driver.ExportKey: share.String(), driver.OptionsKey: strings.Join(share.Options, ","),
		driver.LayoutKey: string(share.Layout), driver.LayoutHintKey: string(config.SharedFilesystems.TakeoverLayout),
	}
	maps.DeleteFunc(published, func(_, value string) bool { return value == "" })
	return published, err
}
