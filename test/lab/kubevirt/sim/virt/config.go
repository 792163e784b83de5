// Package virt holds the rules that KubeVirt's components share: its configuration, volumes, conditions and Pods.
package virt

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

// Namespace and Name are those of the KubeVirt object. User is who the simulator is to the API server.
const (
	Namespace = "kubevirt"
	Name      = "kubevirt"
	User      = "system:serviceaccount:kubevirt:kubevirt-controller"
)

// The feature gates that the simulator knows.
const (
	HotplugVolumes            = "HotplugVolumes"
	DeclarativeHotplugVolumes = "DeclarativeHotplugVolumes"
	ExpandDisks               = "ExpandDisks"
)

// Install creates the KubeVirt object.
func Install(ctx context.Context, c client.Client, gates []string) error {
	return loop.Create(ctx, c, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}, &kubevirtv1.KubeVirt{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name},
		Spec: kubevirtv1.KubeVirtSpec{Configuration: kubevirtv1.KubeVirtConfiguration{
			DeveloperConfiguration: &kubevirtv1.DeveloperConfiguration{FeatureGates: gates},
		}},
		Status: kubevirtv1.KubeVirtStatus{Phase: kubevirtv1.KubeVirtPhaseDeployed, ObservedKubeVirtVersion: "v1.6.0"},
	})
}

// Config is the KubeVirt object's configuration.
type Config kubevirtv1.KubeVirtConfiguration

// ReadConfig returns the current configuration, which is empty without a KubeVirt object.
func ReadConfig(ctx context.Context, c client.Reader) (*Config, error) {
	var kubevirt kubevirtv1.KubeVirt
	err := c.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: Name}, &kubevirt)
	return (*Config)(&kubevirt.Spec.Configuration), client.IgnoreNotFound(err)
}

// Enabled reports whether a feature gate is on.
func (c *Config) Enabled(gate string) bool {
	return c.DeveloperConfiguration != nil && slices.Contains(c.DeveloperConfiguration.FeatureGates, gate)
}

// Declarative reports whether the VM's template drives hot-plug. The older gate wins if both are on.
func (c *Config) Declarative() bool {
	return c.Enabled(DeclarativeHotplugVolumes) && !c.Enabled(HotplugVolumes)
}

// Eviction returns the VMI's eviction strategy, else the cluster's.
func (c *Config) Eviction(vmi *kubevirtv1.VirtualMachineInstance) kubevirtv1.EvictionStrategy {
	return *cmp.Or(vmi.Spec.EvictionStrategy, c.EvictionStrategy, new(kubevirtv1.EvictionStrategyNone))
}
