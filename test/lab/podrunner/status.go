package podrunner

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

const (
	probeTimeout = 5 * time.Second
	// The back-off doubles from a second, which is a tenth of kubelet's.
	maxDoublings = 5
)

// restarts is how often a container was started again, and when it next may be.
type restarts struct {
	count     int32
	notBefore time.Time
}

// AwaitReady waits until every HTTP liveness and readiness probe passes. It fails at once if that container ends.
func (p *Pod) AwaitReady(ctx context.Context) error {
	for _, container := range p.spec.Containers {
		probes, err := p.probes(container)
		if err != nil {
			return err
		}
		for _, probe := range probes {
			if err := p.Containers[container.Name].Await(ctx, probe); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Pod) probes(container corev1.Container) (probes []func(context.Context) error, _ error) {
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		if probe == nil || probe.HTTPGet == nil {
			continue
		}
		address := p.Address(probe.HTTPGet.Port)
		if !address.IsValid() {
			return nil, fmt.Errorf("container %s probes port %s, which it does not declare", container.Name, probe.HTTPGet.Port.String())
		}
		url := "http://" + address.String() + "/" + strings.TrimPrefix(probe.HTTPGet.Path, "/")
		probes = append(probes, controlplane.Answers(&http.Client{Timeout: probeTimeout}, url))
	}
	return probes, nil
}

// Sync starts the containers that have ended, with a back-off, probes the others, and reports on all.
func (p *Pod) Sync(ctx context.Context) ([]corev1.ContainerStatus, error) {
	var statuses []corev1.ContainerStatus
	for _, container := range p.spec.Containers {
		probes, err := p.probes(container)
		if err != nil {
			return nil, err
		}
		running := !p.Containers[container.Name].Ended()
		status := corev1.ContainerStatus{Name: container.Name, Image: container.Image, Started: &running, Ready: running}
		for _, probe := range probes {
			status.Ready = status.Ready && probe(ctx) == nil
		}
		if running {
			status.State.Running = &corev1.ContainerStateRunning{}
		} else {
			status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: p.Containers[container.Name].Tail(3)}
			if err := p.restart(container.Name); err != nil {
				return nil, err
			}
		}
		status.RestartCount = p.restarts[container.Name].count
		statuses = append(statuses, status)
	}
	return statuses, nil
}

func (p *Pod) restart(container string) error {
	last := p.restarts[container]
	if time.Now().Before(last.notBefore) {
		return nil
	}
	p.restarts[container] = restarts{count: last.count + 1, notBefore: time.Now().Add(time.Second << min(last.count, maxDoublings))}
	return p.Containers[container].Start()
}
