package controller

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/csi-bridge/driver"
)

// service translates between CSI and one tenant's share of the infra cluster, which fails with the errors in sentinelCodes.
type service struct {
	csi.UnimplementedControllerServer
	backend   *volumes.Store
	tenant    corev1client.CoreV1Interface
	namespace string
	config    *configFile
	locks     driver.Locks
}

func (*service) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	response := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_READONLY,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
	} {
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}

// exclusively runs a backend operation as the only one for its key, and gives its error a code.
func (s *service) exclusively(ctx context.Context, key string, operation func() error) error {
	unlock, err := s.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	return coded(operation())
}

// creating is exclusively for an operation that makes something. A denied read leaves open whether an earlier attempt
// succeeded, but a sidecar would take PermissionDenied for proof that none did, and never delete what it made.
func (s *service) creating(ctx context.Context, key string, operation func() error) error {
	return s.exclusively(ctx, key, func() error {
		err := operation()
		if status.Code(coded(err)) == codes.PermissionDenied && !errors.Is(err, volumes.ErrDenied) {
			return status.Errorf(codes.Unavailable, "the infra cluster says: %v", err)
		}
		return err
	})
}

var sentinelCodes = []struct {
	err  error
	code codes.Code
}{
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{context.Canceled, codes.Canceled},
	{volumes.ErrNotFound, codes.NotFound},
	{volumes.ErrExists, codes.AlreadyExists},
	{volumes.ErrInvalid, codes.InvalidArgument},
	{volumes.ErrSize, codes.OutOfRange},
	{volumes.ErrQuota, codes.ResourceExhausted},
	{volumes.ErrLimit, codes.ResourceExhausted},
	{volumes.ErrDenied, codes.PermissionDenied},
	{volumes.ErrTopology, codes.ResourceExhausted},
	{volumes.ErrPrecondition, codes.FailedPrecondition},
	{volumes.ErrBusy, codes.Aborted},
	{disks.ErrNoVM, codes.NotFound},
	{disks.ErrInUse, codes.FailedPrecondition},
	{disks.ErrMismatch, codes.AlreadyExists},
	{disks.ErrNoPort, codes.ResourceExhausted},
	{disks.ErrRefused, codes.FailedPrecondition},
}

// coded makes Unavailable of whatever it does not know. After that code a sidecar assumes that the operation may have
// taken effect, and so keeps at it rather than leak a volume.
func coded(err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	for _, sentinel := range sentinelCodes {
		if errors.Is(err, sentinel.err) {
			return status.Error(sentinel.code, err.Error())
		}
	}
	if apierrors.IsForbidden(err) {
		return status.Errorf(codes.PermissionDenied, "the infra cluster says: %v", err)
	}
	return status.Error(codes.Unavailable, err.Error())
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func missing(field string) error { return invalid("%s is missing", field) }
