package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const classVersion = 1

// Class marks a tenant's StorageClass as Berth's. It is kept in the tenant, where clusterctl move does not drop it.
type Class struct {
	Version int `json:"version"`
	// Name tells the class from a copy that the tenant made of it, annotations and all.
	Name string `json:"name"`
	// Default says that Berth set the default mark, rather than the tenant.
	Default bool `json:"default,omitempty"`
	// Fallback says that the class was assumed, not found in the infra cluster.
	Fallback bool `json:"fallback,omitempty"`
	// Retired is when the class stopped being propagated.
	Retired metav1.Time `json:"retired,omitzero"`
}

// ReadClass returns the record of a class, or nil if the class is the tenant's own.
func ReadClass(class metav1.Object) (*Class, error) {
	c, err := read[Class](class, infrav1.ClassAnnotation, classVersion)
	if c == nil || c.Name != class.GetName() {
		return nil, err
	}
	return c, nil
}

// Write stores the record on a class.
func (c Class) Write(class metav1.Object) {
	c.Version, c.Name = classVersion, class.GetName()
	write(class, infrav1.ClassAnnotation, c)
}
