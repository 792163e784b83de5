// Package real runs KubeVirt's and CDI's own programs, as Pods that their operators install on real kubelets. Only the
// storage backends are stood in. It needs root, and a process that kubelet.Isolate has cut off. See docs/development/real-lab.md.
package real

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// Options say what to run.
type Options struct {
	// Release is a folder with kubevirt-operator.yaml, cdi-operator.yaml, and their images in archives that end in .tar.
	Release string
	// Flannel, if set, is a folder with Flannel's chart in kube-flannel, and its images in archives that end in .tar.
	Flannel string
	// KVM gives the hosts this machine's /dev/kvm. Without it guests are emulated.
	KVM bool
}

// Platform is a running KubeVirt and CDI.
type Platform struct {
	options    Options
	supervisor *controlplane.Supervisor
	server     *controlplane.APIServer
	client     client.Client

	nodes   map[string]*kubelet.Node
	driver  *storage.Driver
	volumes *volumes

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	// fail ends the lab, for what goes wrong in the background.
	fail func(error)
}

// Start starts the hosts and installs KubeVirt and CDI. The server must be at the address that OpenNetwork gave, with the
// snapshot CRDs and without KubeVirt's. The context bounds only the start; fail hears of what goes wrong afterwards.
func Start(ctx context.Context, supervisor *controlplane.Supervisor, server *controlplane.APIServer, options Options, fail func(error)) (*Platform, error) {
	p := &Platform{options: options, supervisor: supervisor, server: server, client: server.Client, nodes: map[string]*kubelet.Node{}, fail: fail}
	p.life, p.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := p.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the real KubeVirt: %w", err), p.Stop())
	}
	return p, nil
}

func (p *Platform) start(ctx context.Context) error {
	release, err := readRelease(p.options.Release)
	if err != nil {
		return err
	}
	own, err := p.buildImages(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(p.serveNames(), p.serveNodeImage()); err != nil {
		return err
	}
	if err := p.startNodes(ctx, append(release.archives, own...)); err != nil {
		return err
	}
	if err := p.startStorage(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.installKubeVirt(ctx, release.kubevirt) })
	group.Go(func() error { return p.installCDI(ctx, release.cdi) })
	return group.Wait()
}

// background runs a part of the platform until Stop.
func (p *Platform) background(name string, run func(context.Context) error) {
	p.running.Go(func() {
		if err := run(p.life); err != nil && p.life.Err() == nil {
			p.fail(fmt.Errorf("%s: %w", name, err))
		}
	})
}

// Stop cuts the hosts' power, and frees the volumes' devices.
func (p *Platform) Stop() (err error) {
	p.end()
	for _, node := range p.nodes {
		err = errors.Join(err, node.Stop())
	}
	p.running.Wait()
	if p.volumes != nil {
		err = errors.Join(err, p.volumes.close())
	}
	return err
}
