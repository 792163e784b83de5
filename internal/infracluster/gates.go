package infracluster

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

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
