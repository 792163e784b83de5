package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const (
	accountVersion = 1
	tokenVersion   = 1
)

// Account says where a StorageBridge made its CSI controller's infra account. The bridge may outlive its cluster's objects.
type Account struct {
	Version int `json:"version"`
	// Credential names a Secret beside the bridge. It is empty for the management cluster.
	Credential string `json:"credential,omitempty"`
	Namespace  string `json:"namespace"`
	ClusterID  string `json:"clusterID"`
}

// ReadAccount returns the record of a bridge, or nil if it has made no account.
func ReadAccount(bridge metav1.Object) (*Account, error) {
	return read[Account](bridge, infrav1.AccountAnnotation, accountVersion)
}

// Write stores the record on a bridge.
func (a Account) Write(bridge metav1.Object) {
	a.Version = accountVersion
	write(bridge, infrav1.AccountAnnotation, a)
}

// Token describes the token in a Secret.
type Token struct {
	Version int `json:"version"`
	// Account is the ServiceAccount that the token dies with.
	Account types.UID `json:"account"`
	// Digest tells whether the Secret still holds the token that was issued.
	Digest string      `json:"digest"`
	Renew  metav1.Time `json:"renew"`
}

// ReadToken returns the record of a Secret, or nil if it has none.
func ReadToken(secret metav1.Object) (*Token, error) {
	return read[Token](secret, infrav1.TokenAnnotation, tokenVersion)
}

// Write stores the record on a Secret.
func (t Token) Write(secret metav1.Object) {
	t.Version = tokenVersion
	write(secret, infrav1.TokenAnnotation, t)
}
