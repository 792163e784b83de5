package v1alpha1

import "github.com/capi-berth/berth/internal/quantity"

// UnmarshalJSON decodes a quantity that is out of bounds as -1, so that it cannot stop the watch of every StorageBridge.
func (c *Container) UnmarshalJSON(data []byte) error {
	type plain Container
	return quantity.UnmarshalLeniently(data, (*plain)(c))
}

// UnmarshalJSON does as Container's.
func (a *StorageAmounts) UnmarshalJSON(data []byte) error {
	type plain StorageAmounts
	return quantity.UnmarshalLeniently(data, (*plain)(a))
}

// UnmarshalJSON does as Container's.
func (s *KubevirtMachineTemplateStatus) UnmarshalJSON(data []byte) error {
	type plain KubevirtMachineTemplateStatus
	return quantity.UnmarshalLeniently(data, (*plain)(s))
}
