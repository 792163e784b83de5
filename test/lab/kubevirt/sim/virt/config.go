// Package virt holds the rules that KubeVirt's components share: its configuration, volumes, conditions and Pods.
package virt

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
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

// Version is the release of KubeVirt that the simulator follows, and reports in the KubeVirt object's status.
const Version = "v1.8.4"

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
		Status: kubevirtv1.KubeVirtStatus{Phase: kubevirtv1.KubeVirtPhaseDeployed, ObservedKubeVirtVersion: Version},
	})
}

// Config is the KubeVirt object's configuration, with the version that its status reports.
type Config struct {
	kubevirtv1.KubeVirtConfiguration
	version string
}

// ReadConfig returns the current configuration, which is empty without a KubeVirt object.
func ReadConfig(ctx context.Context, c client.Reader) (*Config, error) {
	var kubevirt kubevirtv1.KubeVirt
	err := c.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: Name}, &kubevirt)
	return &Config{kubevirt.Spec.Configuration, kubevirt.Status.ObservedKubeVirtVersion}, client.IgnoreNotFound(err)
}

// onSince has the first release in which a gate counts as on without being listed. ExpandDisks itself went in v1.9.
var onSince = map[string]*version.Version{
	DeclarativeHotplugVolumes: version.MajorMinor(1, 9),
	ExpandDisks:               version.MajorMinor(1, 8).WithPatch(2),
}

// Enabled reports whether a feature gate is on.
func (c *Config) Enabled(gate string) bool {
	if running, err := version.ParseGeneric(c.version); err == nil && onSince[gate] != nil && running.AtLeast(onSince[gate]) {
		return true
	}
	return c.DeveloperConfiguration != nil && slices.Contains(c.DeveloperConfiguration.FeatureGates, gate)
}

// ParallelMigrations returns how many migrations may be under way in the cluster, and how many off one host.
func (c *Config) ParallelMigrations() (perCluster, perHost uint32) {
	limits := cmp.Or(c.MigrationConfiguration, &kubevirtv1.MigrationConfiguration{})
	return ptr.Deref(limits.ParallelMigrationsPerCluster, 5), ptr.Deref(limits.ParallelOutboundMigrationsPerNode, 2)
}

// Declarative reports whether the VM's template drives hot-plug. The older gate wins if both are on.
func (c *Config) Declarative() bool {
	return c.Enabled(DeclarativeHotplugVolumes) && !c.Enabled(HotplugVolumes)
}

// Eviction returns the VMI's eviction strategy, else the cluster's.
func (c *Config) Eviction(vmi *kubevirtv1.VirtualMachineInstance) kubevirtv1.EvictionStrategy {
	return *cmp.Or(vmi.Spec.EvictionStrategy, c.EvictionStrategy, new(kubevirtv1.EvictionStrategyNone))
}
