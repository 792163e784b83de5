package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/protosanitizer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// stopGrace is how long calls in flight may go on after a stop. It fits in a pod's default 30 s of grace.
const stopGrace = 20 * time.Second

// NewServer returns a gRPC server that logs its calls, survives a panic, and gives every error a code. The extra
// interceptors run outside these, so they see the code that the caller gets.
func NewServer(log klog.Logger, extra ...grpc.UnaryServerInterceptor) *grpc.Server {
	return grpc.NewServer(grpc.ChainUnaryInterceptor(extra...), grpc.ChainUnaryInterceptor(logCalls(log), withCode))
}

// Listen opens the unix socket at an endpoint such as unix:///csi/csi.sock, in place of one that a crash left behind.
func Listen(endpoint string) (net.Listener, error) {
	socket := strings.TrimPrefix(strings.TrimPrefix(endpoint, "unix:"), "//")
	if !path.IsAbs(socket) {
		return nil, fmt.Errorf("endpoint %q is not the absolute path of a unix socket, such as unix:///csi/csi.sock", endpoint)
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("endpoint %s exists and is not a socket", socket)
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return net.Listen("unix", socket)
}

// Serve serves until the context ends, lets the calls in flight finish, and removes the socket.
func Serve(ctx context.Context, server *grpc.Server, listener net.Listener) error {
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	defer time.AfterFunc(stopGrace, server.Stop).Stop()
	server.GracefulStop()
	<-failed // Only now is the listener certainly closed.
	return nil
}

// logCalls logs failures, and at -v=4 every call. Handlers find the logger in their context.
func logCalls(log klog.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		log := log.WithValues("method", path.Base(info.FullMethod))
		start := time.Now()
		response, err := handler(klog.NewContext(ctx, log), request)
		if err != nil {
			log.Error(err, "Call failed", "request", protosanitizer.StripSecrets(request).String(), "took", time.Since(start))
		} else if verbose := log.V(4); verbose.Enabled() {
			verbose.Info("Call succeeded", "request", protosanitizer.StripSecrets(request).String(),
				"response", protosanitizer.StripSecrets(response).String(), "took", time.Since(start))
		}
		return response, err
	}
}

// withCode turns a panic or a plain error into Internal, and the end of the context into its own code.
func withCode(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			klog.FromContext(ctx).Error(nil, "Call panicked", "panic", cause, "stack", string(debug.Stack()))
			response, err = nil, status.Errorf(codes.Internal, "panic: %v", cause)
		}
	}()
	response, err = handler(ctx, request)
	if _, hasCode := status.FromError(err); hasCode {
		return response, err
	}
	if ended := status.FromContextError(err); ended.Code() != codes.Unknown {
		return nil, ended.Err()
	}
	return nil, status.Error(codes.Internal, err.Error())
}
