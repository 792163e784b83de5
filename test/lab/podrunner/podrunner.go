// Package podrunner runs the containers of a Pod template as local processes, with the arguments, environment, volumes
// and ServiceAccount that a kubelet would give them. It isolates nothing, and ignores the security context.
package podrunner

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Runner stands in for a kubelet.
type Runner struct {
	Supervisor *controlplane.Supervisor
	// Server has the Pods' Secrets, ConfigMaps and ServiceAccounts.
	Server *controlplane.APIServer
	// Programs maps an image, without its tag or digest, to the local program that is its entrypoint.
	Programs map[string]string
	// Restarts leaves a container that ends to Pod.Sync. Otherwise that is reported as a crash.
	Restarts bool
}

// Pod is a running Pod. No object stands for it in the API server.
type Pod struct {
	metav1.ObjectMeta
	// Containers are by name.
	Containers map[string]*controlplane.Process

	runner    Runner
	spec      corev1.PodSpec
	dir       string
	ports     map[int32]netip.AddrPort
	restarts  map[string]restarts
	unfollow  context.CancelFunc
	following sync.WaitGroup
}

// Start starts a Pod whose name begins with the given one, and does not wait for it. The context bounds only the start.
// It fails, with nothing left running, while a Secret or ConfigMap that the Pod needs is missing.
func (r Runner) Start(ctx context.Context, namespace, name string, template corev1.PodTemplateSpec) (*Pod, error) {
	suffix := rand.String(5)
	p := &Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name + "-" + suffix},
		Containers: map[string]*controlplane.Process{},
		runner:     r,
		spec:       template.Spec,
		restarts:   map[string]restarts{},
		// Short, as the path of a socket in it may have only 107 bytes.
		dir:   r.Supervisor.Path("pods", suffix),
		ports: map[int32]netip.AddrPort{},
	}
	life, unfollow := context.WithCancel(context.WithoutCancel(ctx))
	p.unfollow = unfollow
	if err := p.start(ctx); err != nil {
		p.Kill()
		return nil, fmt.Errorf("starting Pod %s/%s: %w", namespace, p.Name, err)
	}
	p.following.Go(func() { p.followVolumes(life) })
	return p, nil
}

func (p *Pod) start(ctx context.Context) error {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	if err := p.projectVolumes(ctx); err != nil {
		return err
	}
	if err := p.allocatePorts(); err != nil {
		return err
	}
	account, err := p.serviceAccount(ctx)
	if err != nil {
		return err
	}
	for _, container := range p.spec.Containers {
		command, err := p.command(container)
		if err != nil {
			return fmt.Errorf("container %s: %w", container.Name, err)
		}
		command.Env, command.MayEnd = append(command.Env, account...), p.runner.Restarts
		process, err := p.runner.Supervisor.Start(command)
		if err != nil {
			return err
		}
		p.Containers[container.Name] = process
	}
	return nil
}

func (p *Pod) allocatePorts() (err error) {
	for _, container := range p.spec.Containers {
		for _, port := range container.Ports {
			if p.ports[port.ContainerPort], err = controlplane.FreeAddress(controlplane.Loopback); err != nil {
				return err
			}
		}
	}
	return nil
}

// Address returns where a container port, given by name or number, is served. It is invalid for an undeclared port.
func (p *Pod) Address(port intstr.IntOrString) netip.AddrPort {
	for _, container := range p.spec.Containers {
		for _, declared := range container.Ports {
			if port == intstr.FromString(declared.Name) || port == intstr.FromInt32(declared.ContainerPort) {
				return p.ports[declared.ContainerPort]
			}
		}
	}
	return netip.AddrPort{}
}

// VolumePath returns the folder that holds a volume.
func (p *Pod) VolumePath(name string) string { return filepath.Join(p.dir, name) }

// Stop ends the Pod gracefully.
func (p *Pod) Stop() { p.end((*controlplane.Process).Stop) }

// Kill ends the Pod as the loss of its Node would.
func (p *Pod) Kill() { p.end((*controlplane.Process).Kill) }

func (p *Pod) end(how func(*controlplane.Process)) {
	p.unfollow()
	p.following.Wait()
	// Last first, so that no sidecar ends by itself on losing the main container.
	for _, container := range slices.Backward(p.spec.Containers) {
		if process, started := p.Containers[container.Name]; started {
			how(process)
		}
	}
}
