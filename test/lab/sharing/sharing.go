// Package sharing has csi-sanity, which asks only for volumes of one node, ask for those of several.
package sharing

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

// InMode rewrites the access mode of every request that has one.
func InMode(mode csi.VolumeCapability_AccessMode_Mode) grpc.DialOption {
	return grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		var capabilities []*csi.VolumeCapability
		switch request := request.(type) {
		case interface {
			GetVolumeCapabilities() []*csi.VolumeCapability
		}:
			capabilities = request.GetVolumeCapabilities()
		case interface{ GetVolumeCapability() *csi.VolumeCapability }:
			capabilities = append(capabilities, request.GetVolumeCapability())
		}
		for _, capability := range capabilities {
			if capability.GetAccessMode() != nil {
				capability.AccessMode.Mode = mode
			}
		}
		return invoke(ctx, method, request, reply, conn, options...)
	})
}
