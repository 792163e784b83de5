package doctor

import (
	"fmt"
	"slices"

	"github.com/capi-berth/berth/internal/infracluster"
)

const (
	legacyHotplugGate      = "HotplugVolumes"
	declarativeHotplugGate = "DeclarativeHotplugVolumes"
	expandDisksGate        = infracluster.ExpandDisksGate
)

// checkGates follows KubeVirt: a listed gate is on, and a Beta gate is on unless it is listed as disabled.
func (e *examination) checkGates(kv *infracluster.Installation) {
	byDefault, known := kv.HotplugsByDefault()
	unknown, add := !known, kv.HowToList
	where := fmt.Sprintf("of KubeVirt %s/%s", kv.Namespace, kv.Name)
	const noHotplug = "no hot-plug gate is on, so tenant volumes cannot attach"
	disabled := slices.Contains(kv.DisabledFeatureGates, declarativeHotplugGate)

	switch {
	case kv.Lists(legacyHotplugGate):
		e.fine("volumes can be hot-plugged (%s)", legacyHotplugGate)
	case kv.Lists(declarativeHotplugGate):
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

	switch always, _ := kv.AlwaysGrowsDisks(); {
	case always:
		e.fine("attached volumes can grow (%s, always on)", expandDisksGate)
	case kv.Lists(expandDisksGate):
		e.fine("attached volumes can grow (%s)", expandDisksGate)
	case unknown:
		e.found(Warning, "cannot tell whether attached volumes can grow: the gate is not listed, and the default depends on the version",
			"before v1.8.2, "+add(expandDisksGate))
	default:
		e.found(Warning, expandDisksGate+" is off, so a guest does not see an attached volume grow", add(expandDisksGate))
	}
}
