package record

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const guestsVersion = 1

// Guests is what a VM has run. A VMI vanishes with its Pod, whether or not QEMU has stopped, so it cannot tell that itself.
type Guests struct {
	Version int `json:"version"`
	// All has the oldest first.
	All []Guest `json:"guests"`
	// RunStrategy is the VM's own, while Berth keeps KubeVirt from starting another guest.
	RunStrategy kubevirtv1.VirtualMachineRunStrategy `json:"runStrategy,omitempty"`
}

// Guest is one VMI's QEMU.
type Guest struct {
	Instance types.UID `json:"instance"`
	// Boots has its host, and during a migration the target too.
	Boots []Boot `json:"boots"`
	// Doubt is a reason of the condition Fenced, while the guest is out of reach and may still write to Volumes.
	Doubt   string   `json:"doubt,omitempty"`
	Volumes []string `json:"volumes,omitempty"`
	// Ended is when there was proof for the last of its boots.
	Ended *metav1.Time `json:"ended,omitempty"`
}

// Boot is a host from one start to the next.
type Boot struct {
	Host string `json:"host"`
	// ID is empty if the host could not be read.
	ID string `json:"id,omitempty"`
	// Since is when the guest was first seen there.
	Since metav1.MicroTime `json:"since"`
	// Heartbeats are virt-handler's, from the one that stood when the VMI was found gone.
	Heartbeats []string `json:"heartbeats,omitempty"`
	// Proof is a reason of the condition Fenced, once the guest cannot be running there.
	Proof string `json:"proof,omitempty"`
}

// ReadGuests returns the record of a VM, which is empty if it has none.
func ReadGuests(vm metav1.Object) (Guests, error) {
	guests, err := read[Guests](vm, infrav1.GuestsAnnotation, guestsVersion)
	if guests == nil {
		return Guests{}, err
	}
	return *guests, nil
}

// Write stores the record on a VM.
func (g Guests) Write(vm metav1.Object) {
	g.Version = guestsVersion
	write(vm, infrav1.GuestsAnnotation, g)
}

// Find returns the first guest that is wanted, or nil.
func (g Guests) Find(wanted func(Guest) bool) *Guest {
	if i := slices.IndexFunc(g.All, wanted); i >= 0 {
		return &g.All[i]
	}
	return nil
}

// Of returns the guest of a VMI, or nil. The VMI may be nil.
func (g Guests) Of(vmi *kubevirtv1.VirtualMachineInstance) *Guest {
	return g.Find(func(guest Guest) bool { return guest.Is(vmi) })
}

// Is reports whether this is the guest of a VMI, which may be nil.
func (g Guest) Is(vmi *kubevirtv1.VirtualMachineInstance) bool {
	return vmi != nil && vmi.UID == g.Instance
}

// Doubted is true while the guest waits for fencing.
func (g Guest) Doubted() bool { return g.Doubt != "" }

// Holds is true while a doubted guest keeps volumes from every other.
func (g Guest) Holds() bool { return len(g.Volumes) > 0 }

// Fenced is true once there is proof that the guest cannot write.
func (g Guest) Fenced() bool { return g.Ended != nil }
