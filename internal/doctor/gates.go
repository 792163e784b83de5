package doctor

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/capi-berth/berth/cloudprovider"
)

const (
	legacyHotplugGate      = "HotplugVolumes"
	declarativeHotplugGate = "DeclarativeHotplugVolumes"
	expandDisksGate        = "ExpandDisks"
)

// gatesByDefault is the release in which the declarative gate became Beta, and ExpandDisks generally available.
var gatesByDefault = version.MajorMinor(1, 9)

// checkGates follows KubeVirt: a listed gate is on, and a Beta gate is on unless it is listed as disabled.
func (e *examination) checkGates(kv *cloudprovider.Installation) {
	var listed []string
	if developer := kv.Spec.Configuration.DeveloperConfiguration; developer != nil {
		listed = developer.FeatureGates
	}
	running, err := version.ParseGeneric(kv.Status.ObservedKubeVirtVersion)
	unknown, byDefault := err != nil, err == nil && running.AtLeast(gatesByDefault)
	where := fmt.Sprintf("of KubeVirt %s/%s", kv.Namespace, kv.Name)
	add := func(gate string) string {
		return "add " + gate + " to spec.configuration.developerConfiguration.featureGates " + where
	}
	const noHotplug = "no hot-plug gate is on, so tenant volumes cannot attach"
	disabled := slices.Contains(kv.DisabledFeatureGates, declarativeHotplugGate)

	switch {
	case slices.Contains(listed, legacyHotplugGate):
		e.fine("volumes can be hot-plugged (%s)", legacyHotplugGate)
	case slices.Contains(listed, declarativeHotplugGate):
		e.fine("volumes can be hot-plugged (%s)", declarativeHotplugGate)
	case byDefault && !disabled:
		e.fine("volumes can be hot-plugged (%s, on by default)", declarativeHotplugGate)
	case byDefault:
		e.found(Broken, noHotplug, "remove "+declarativeHotplugGate+" from spec.configuration.developerConfiguration.disabledFeatureGates "+where)
	case unknown && !disabled:
		e.found(Warning, "cannot tell whether volumes can be hot-plugged: no gate is listed, and the default depends on the version",
			"before v1.9, "+add(legacyHotplugGate))
	default:
		e.found(Broken, noHotplug, add(legacyHotplugGate))
	}

	switch {
	case byDefault:
		e.fine("attached volumes can grow (%s, always on)", expandDisksGate)
	case slices.Contains(listed, expandDisksGate):
		e.fine("attached volumes can grow (%s)", expandDisksGate)
	case unknown:
		e.found(Warning, "cannot tell whether attached volumes can grow: the gate is not listed, and the default depends on the version",
			"before v1.9, "+add(expandDisksGate))
	default:
		e.found(Warning, expandDisksGate+" is off, so a guest does not see an attached volume grow", add(expandDisksGate))
	}
}
