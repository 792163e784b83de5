package vms

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/infracluster"
)

// Hosts are the Nodes of an infra cluster that can run VMs. None means that they are not known.
type Hosts []*corev1.Node

// KubeVirt labels the Nodes that it runs on. The value follows a heartbeat, and a missed one must not withdraw a zone.
var runsVMs, _ = labels.Parse(kubevirtv1.NodeSchedulable)

// ReadHosts returns no hosts if the credential may not read them.
func ReadHosts(ctx context.Context, infra *infracluster.Access) (Hosts, error) {
	hosts, err := infra.Hosts().List(ctx, runsVMs)
	if err == nil && len(hosts) == 0 {
		hosts, err = infra.Hosts().List(ctx, labels.Everything())
	}
	if infracluster.IsUnreadable(err) {
		return nil, nil
	}
	return hosts, err
}

// Exclude is true if hosts are known, and none has the labels that a VMI of this spec asks for.
func (h Hosts) Exclude(spec *kubevirtv1.VirtualMachineInstanceSpec) bool {
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}})
	return len(h) > 0 && !slices.ContainsFunc(h, func(host *corev1.Node) bool {
		matches, err := required.Match(host)
		return err == nil && matches
	})
}

// Architecture returns the architecture that all hosts share, or "".
func (h Hosts) Architecture() string {
	if len(h) == 0 {
		return ""
	}
	architecture := h[0].Labels[corev1.LabelArchStable]
	if slices.ContainsFunc(h, func(host *corev1.Node) bool { return host.Labels[corev1.LabelArchStable] != architecture }) {
		return ""
	}
	return architecture
}
