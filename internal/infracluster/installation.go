package infracluster

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
)

// Installation is a KubeVirt object.
type Installation struct {
	kubevirtv1.KubeVirt
	// DisabledFeatureGates is a field that our API module does not have yet.
	DisabledFeatureGates []string
}

// Installations returns the KubeVirt objects of every namespace. A working cluster has one.
func (c *Connection) Installations(ctx context.Context) ([]Installation, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kubevirtv1.KubeVirtGroupVersionKind)
	if err := c.client.List(ctx, &list); err != nil {
		return nil, err
	}
	installations := make([]Installation, len(list.Items))
	for i, item := range list.Items {
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &installations[i].KubeVirt)
		if err == nil {
			installations[i].DisabledFeatureGates, _, err = unstructured.NestedStringSlice(item.Object,
				"spec", "configuration", "developerConfiguration", "disabledFeatureGates")
		}
		if err != nil {
			return nil, fmt.Errorf("reading KubeVirt %s/%s: %w", item.GetNamespace(), item.GetName(), err)
		}
	}
	return installations, nil
}

// CDIs returns the CDI objects. A working cluster has one.
func (c *Connection) CDIs(ctx context.Context) ([]cdiv1.CDI, error) {
	var list cdiv1.CDIList
	err := c.client.List(ctx, &list)
	return list.Items, err
}

// ExpandDisksGate lets a guest see an attached volume grow.
const ExpandDisksGate = "ExpandDisks"

// Lists reports whether the KubeVirt object turns a feature gate on by name.
func (i *Installation) Lists(gate string) bool {
	developer := i.Spec.Configuration.DeveloperConfiguration
	return developer != nil && slices.Contains(developer.FeatureGates, gate)
}

// HotplugsByDefault reports whether KubeVirt is at least v1.9, in which the declarative hot-plug gate became Beta.
func (i *Installation) HotplugsByDefault() (byDefault, known bool) { return i.atLeast("v1.9.0") }

// AlwaysGrowsDisks reports whether KubeVirt is at least v1.8.2, from which it no longer looks at ExpandDisksGate.
func (i *Installation) AlwaysGrowsDisks() (always, known bool) { return i.atLeast("v1.8.2") }

// atLeast knows nothing until KubeVirt reports the version of a release.
func (i *Installation) atLeast(release string) (is, known bool) {
	running, err := version.ParseGeneric(i.Status.ObservedKubeVirtVersion)
	return err == nil && running.AtLeast(version.MustParseGeneric(release)), err == nil
}

// HowToList returns the remedy for a gate that is off.
func (i *Installation) HowToList(gate string) string {
	return fmt.Sprintf("add %s to spec.configuration.developerConfiguration.featureGates of KubeVirt %s/%s", gate, i.Namespace, i.Name)
}
