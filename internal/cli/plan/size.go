package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
)

const (
	// maxSize bounds a plan's time and memory, in bytes. A small input can ask for a huge plan, as each bridge gets a row for
	// every class, and each deployment repeats its template.
	maxSize = 32 << 20
	// rowSize is what a row takes besides what it repeats.
	rowSize = 400
	// maxWork bounds a plan's size times the number of Nodes, as each row is tried on every one.
	maxWork = 1 << 31
)

// CheckSize refuses objects whose plan would be too large.
func CheckSize(objects []client.Object) error {
	x := newIndex(objects)
	classes, bridges, subjects := all[*storagev1.StorageClass](x), len(all[*infrav1.StorageBridge](x)), x.subjects()
	var ofClasses, largest int
	for _, class := range classes {
		ofClasses, largest = ofClasses+rowSize+repeatedOf(class), max(largest, repeatedOf(class))
	}
	size := max(bridges, 1) * ofClasses
	for _, s := range subjects {
		if size += rowSize + largest + len(classes); s.spec != nil {
			size += len(s.spec.VirtualMachineTemplate.Spec.Raw)
		}
	}
	if size > maxSize {
		return fmt.Errorf("a plan for %d machines and %d StorageBridges on %d StorageClasses would be larger than %d MiB; plan fewer at a time",
			len(subjects), bridges, len(classes), maxSize>>20)
	}
	// Each bridge may have to look at every machine.
	if nodes := len(all[*corev1.Node](x)); (size+bridges*len(subjects)*rowSize)*nodes > maxWork {
		return fmt.Errorf("a plan for %d machines and %d StorageBridges on %d StorageClasses and %d Nodes would take too long; plan fewer at a time",
			len(subjects), bridges, len(classes), nodes)
	}
	return nil
}

func repeatedOf(class *storagev1.StorageClass) int {
	return (&storagev1.StorageClass{Parameters: class.Parameters, AllowedTopologies: class.AllowedTopologies}).Size()
}

// budget holds a plan of live clusters to the same bounds as it grows, since each bridge may have other classes.
type budget struct{ size, work int }

var errTooLarge = fmt.Errorf("the plan would be larger than %d MiB or take too long; plan one namespace at a time with -n", maxSize>>20)

func (b *budget) spend(infra classes.Infra) {
	for i := range infra.Classes {
		size := rowSize + repeatedOf(&infra.Classes[i])
		b.size, b.work = b.size+size, b.work+size*len(infra.Hosts.Nodes)
	}
}

func (b *budget) spent() bool { return b.size > maxSize || b.work > maxWork }
