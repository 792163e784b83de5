package topology

import (
	"slices"

	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/backend"
)

const bindingRemedy = "use a class of one zone, or one that binds on WaitForFirstConsumer and no " + bindImmediatelyAnnotation + " annotation"

// checkBinding refuses a machine that starts only if a provisioner happens to pick the right zone.
func checkBinding(disks []disk, machine Extent, rules []rule) error {
	var chooser *disk
	for _, d := range disks {
		choice, confined := d.choice()
		if !confined {
			continue
		}
		if narrows(machine, choice) {
			return problem.Stalled(ReasonImmediateBinding,
				"disk %s of class %s binds immediately, so the provisioner picks from %s, and the VM might never start as it needs %s (%s); %s",
				d.name, d.class.Name, choice, machine, explain(constraining(rules)), bindingRemedy)
		}
		if len(choice.Zones()) < 2 && len(choice.Regions()) < 2 {
			continue
		}
		if chooser != nil {
			return problem.Stalled(ReasonImmediateBinding,
				"disks %s of class %s and %s of class %s bind immediately, so the provisioner picks from %s for each, and the VM might never start; %s",
				chooser.name, chooser.class.Name, d.name, d.class.Name, choice, bindingRemedy)
		}
		chooser = &d
	}
	return nil
}

// choice returns where the provisioner may put a disk, and whether it does so unguided and for good.
func (d disk) choice() (Extent, bool) {
	if !d.immediate {
		return Extent{}, false
	}
	extent := d.scope.likely.narrowed(d.scope.Extent)
	switch backend.Of(d.class).Locality {
	case backend.Unknown:
		// By CSI's rules, a driver that is given several zones owes the volume to only one of them.
		return extent, !d.scope.Named.everywhere()
	case backend.SingleRegion:
		return extent.each(func(a *area) { a[zone] = span{} }), true
	case backend.SingleZone, backend.NodeLocal:
		return extent, true
	default:
		return extent, false
	}
}

// narrows reports whether the machine rules out a place that the provisioner may pick. A region does not count against a
// choice that names none, as nearly every cluster lies in one region.
func narrows(machine, choice Extent) bool {
	left := choice.Intersect(machine)
	if !slices.Equal(left.Zones(), choice.Zones()) || left.excludesZones() != choice.excludesZones() {
		return true
	}
	return choice.Regions() != nil && !slices.Equal(left.Regions(), choice.Regions())
}
