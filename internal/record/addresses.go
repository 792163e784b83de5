package record

import (
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const addressesVersion = 1

// Addresses are the static addresses of a VM. KubeVirt learns them only from a guest agent, which a guest may lack.
type Addresses struct {
	Version     int                     `json:"version"`
	ByInterface map[string][]netip.Addr `json:"byInterface"`
}

// ReadAddresses returns the record of a VM, or nil if it has none.
func ReadAddresses(vm metav1.Object) (*Addresses, error) {
	return read[Addresses](vm, infrav1.AddressesAnnotation, addressesVersion)
}

// Write stores the record on a VM.
func (a Addresses) Write(vm metav1.Object) {
	a.Version = addressesVersion
	write(vm, infrav1.AddressesAnnotation, a)
}
