package cloudprovider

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

// GatesByDefault reports whether KubeVirt is at least v1.9, in which the declarative hot-plug gate became Beta and
// ExpandDisks generally available. That is not known until it reports the version of a release.
func (i *Installation) GatesByDefault() (byDefault, known bool) {
	running, err := version.ParseGeneric(i.Status.ObservedKubeVirtVersion)
	return err == nil && running.AtLeast(version.MajorMinor(1, 9)), err == nil
}

// HowToList returns the remedy for a gate that is off.
func (i *Installation) HowToList(gate string) string {
	return fmt.Sprintf("add %s to spec.configuration.developerConfiguration.featureGates of KubeVirt %s/%s", gate, i.Namespace, i.Name)
}
