package controller

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The parameters that external-provisioner adds with --extra-create-metadata.
const (
	ClaimNamespaceParameter = "csi.storage.k8s.io/pvc/namespace"
	ClaimNameParameter      = "csi.storage.k8s.io/pvc/name"
)

// claimTimeout keeps a slow tenant from using up the time of a create.
const claimTimeout = 5 * time.Second

// withdrawn reports whether the claim that a volume is for is certainly gone. The provisioner goes on asking for such a
// volume until it gets a final answer, and so would bring it back each time the manager has swept it away.
func (s *service) withdrawn(ctx context.Context, id string, parameters map[string]string) bool {
	namespace, name := parameters[ClaimNamespaceParameter], parameters[ClaimNameParameter]
	uid, named := s.backend.ClaimOf(id)
	if !named || namespace == "" || name == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	claim, err := s.tenant.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || err == nil && claim.UID != uid
}
