package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const infraVersion = 1

// Infra identifies an infra cluster.
type Infra struct {
	Version int `json:"version"`
	// UID is that of the kube-system namespace. It is empty if no credential so far could read it.
	UID string `json:"uid,omitempty"`
	// Server and Authority, a digest of the CA certificate, stand in for a UID that is not known.
	Server    string `json:"server"`
	Authority string `json:"authority,omitempty"`
}

// Same is true if both records are of one cluster.
func (i Infra) Same(other Infra) bool {
	if i.UID != "" && other.UID != "" {
		return i.UID == other.UID
	}
	return i.Server == other.Server && i.Authority == other.Authority
}

// ReadInfra returns the infra cluster that an object is pinned to, or nil.
func ReadInfra(obj metav1.Object) (*Infra, error) {
	return read[Infra](obj, infrav1.InfraAnnotation, infraVersion)
}

// Write pins an object.
func (i Infra) Write(obj metav1.Object) {
	i.Version = infraVersion
	write(obj, infrav1.InfraAnnotation, i)
}
