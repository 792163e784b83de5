package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	"k8s.io/client-go/metadata"
	"k8s.io/klog/v2"
	registerv1 "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/record"
)

// DefaultKubeletDir is kubelet's --root-dir in most distributions.
const DefaultKubeletDir = "/var/lib/kubelet"

var errRecordChanged = errors.New("the Node's record changed")

// Plugin is the node service with its sockets and its registration.
type Plugin struct {
	Host Host
	// Nodes reads the tenant's Nodes, of which NodeName is the plugin's own.
	Nodes    metadata.ResourceInterface
	NodeName string
	// KubeletDir is kubelet's root folder, at the path that it has on the host.
	KubeletDir string
	// ReadyFile exists while kubelet has accepted the plugin.
	ReadyFile string
}

// Run serves until the context ends. kubelet asks a plugin for its ID and topology only as it registers, so Run waits
// for the Node's record first, and registers anew when the record changes.
func (p Plugin) Run(ctx context.Context) error {
	if err := os.Remove(p.ReadyFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	log := klog.FromContext(ctx)
	log.Info("Waiting for the management cluster to annotate the Node", "node", p.NodeName, "annotation", infrav1.NodeAnnotation)
	self, err := p.awaitRecord(ctx, record.Node{})
	for err == nil {
		log.Info("Serving", "vm", self.VM, "region", self.Region, "zone", self.Zone)
		self, err = p.serve(ctx, self)
	}
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The error only says that the context ended, which is how the plugin is stopped.
	}
	return err
}

// serve serves as one record describes the node, and returns the record that replaces it.
func (p Plugin) serve(ctx context.Context, self record.Node) (next record.Node, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer os.Remove(p.ReadyFile)

	// Both paths are kubevirt-csi's, so that kubelet never knows two plugins of one name.
	csiSocket := filepath.Join(p.KubeletDir, "plugins", infrav1.CSIDriverName, "csi.sock")
	registrationSocket := filepath.Join(p.KubeletDir, "plugins_registry", infrav1.CSIDriverName+"-reg.sock")

	p.Host.Marks = filepath.Join(filepath.Dir(csiSocket), "mounted")

	csiServer, registrar := driver.NewServer(klog.FromContext(ctx)), driver.NewServer(klog.FromContext(ctx))
	csi.RegisterIdentityServer(csiServer, driver.Identity{})
	csi.RegisterNodeServer(csiServer, NewService(p.Host, self))
	registerv1.RegisterRegistrationServer(registrar, registration{endpoint: csiSocket, readyFile: p.ReadyFile, fail: stop})

	var running sync.WaitGroup
	start := func(server *grpc.Server, socket string) error {
		if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
			return err
		}
		listener, err := driver.Listen(socket)
		if err != nil {
			return err
		}
		running.Go(func() { stop(driver.Serve(ctx, server, listener)) })
		running.Go(func() { stop(guard(ctx, socket)) })
		return nil
	}
	if err = start(csiServer, csiSocket); err == nil {
		err = start(registrar, registrationSocket)
	}
	if err == nil {
		next, err = p.awaitRecord(ctx, self)
	}
	if err == nil {
		err = errRecordChanged
	}
	stop(err)
	running.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, errRecordChanged) {
		return self, cause
	}
	return next, nil
}

// guard fails when a socket is removed, which kubevirt-csi does to both as its pod ends. kubelet would go without a
// plugin, while this one looked well.
func guard(ctx context.Context, socket string) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	if err := watcher.Add(filepath.Dir(socket)); err != nil {
		return err
	}
	removed := fmt.Errorf("another program removed %s: is kubevirt-csi still running on this node?", socket)
	if _, err := os.Stat(socket); err != nil {
		return removed
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-watcher.Errors:
			return fmt.Errorf("watching %s: %w", socket, err)
		case event := <-watcher.Events:
			if event.Name == socket && event.Has(fsnotify.Remove) {
				return removed
			}
		}
	}
}
