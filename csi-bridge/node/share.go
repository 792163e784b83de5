package node

import (
	"context"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/rules/backend"
)

// share is what the controller says about a shared filesystem.
type share struct {
	export       backend.Export
	options      string
	layout, hint infrav1.ShareLayout
}

func parseShare(published map[string]string) (*share, error) {
	export, err := backend.ParseExport(published[driver.ExportKey])
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &share{export, published[driver.OptionsKey], infrav1.ShareLayout(published[driver.LayoutKey]), infrav1.ShareLayout(published[driver.LayoutHintKey])}, nil
}

// stageShare mounts the whole export. That stays writable for a reader too, who may be the first and so has to lay it out.
func (s *Service) stageShare(ctx context.Context, v volume, path string) error {
	switch m, err := mountAt(path); {
	case err != nil, m != nil && isNFS(m.fsType):
		return err
	case m != nil:
		return status.Errorf(codes.AlreadyExists, "%s is in use by a disk", path)
	}
	if err := makeMountPoint(path, false); err != nil {
		return err
	}
	options := strings.Split(strings.Join(append([]string{v.share.options}, v.mountFlags...), ","), ",")
	return mountExport(ctx, v.share.export, path, slices.DeleteFunc(options, func(option string) bool { return option == "" || option == "ro" }))
}

// publishShare also stages, since Cozystack left the staging path empty and kubelet does not stage such a volume again.
func (s *Service) publishShare(ctx context.Context, v volume, staging, target string) error {
	switch m, err := mountAt(target); {
	case err != nil:
		return err
	case m == nil:
	case !isNFS(m.fsType) || m.readOnly && !v.readOnly:
		return status.Errorf(codes.AlreadyExists, "%s is already published in another way: as %s, read-only %t", target, m.fsType, m.readOnly)
	default:
		// A running pod's mount is never touched, though Cozystack may have made it writable for a reader.
		return nil
	}
	if err := s.stageShare(ctx, v, staging); err != nil {
		return err
	}
	inUse, err := layoutInUse(v.share.export)
	if err != nil {
		return err
	}
	folder, err := ask(ctx, s, "layout", staging, func() (string, error) {
		folder, err := v.share.layOut(v.id, staging, inUse)
		if err == nil {
			// The bind then finds its source in the kernel's cache.
			_, err = os.Stat(folder)
		}
		return folder, err
	})
	if err != nil {
		return err
	}
	return s.bind(folder, target, v)
}
