package infracluster

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// ErrKindNotInstalled is wrapped by reads of a kind that the infra cluster does not serve.
var ErrKindNotInstalled = errors.New("the kind is not installed")

// OrNil turns the NotFound of a read into a nil object.
func OrNil[T any](obj *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return obj, err
}

// IsUnreadable is true if a read failed because the credential may not make it, or the kind is not installed. That is a
// lasting state, in which optional work is skipped.
func IsUnreadable(err error) bool {
	return apierrors.IsForbidden(err) || errors.Is(err, ErrKindNotInstalled)
}

// IsUnavailable is true if err is about the way to the infra cluster, and says nothing of what is in it.
func IsUnavailable(err error) bool {
	p := problem.As(err)
	if p == nil {
		return false
	}
	switch p.Reason {
	case infrav1.ReasonConnecting, infrav1.ReasonUnreachable, infrav1.ReasonPermissionDenied, infrav1.ReasonKindNotInstalled,
		infrav1.ReasonCredentialMissing, infrav1.ReasonCredentialInvalid, infrav1.ReasonCredentialRefused, infrav1.ReasonNamespaceRefused,
		infrav1.ReasonInfraChanged:
		return true
	}
	return false
}

// IsVerdict is true if err is a finding about what was read, and not a failure to read.
func IsVerdict(err error) bool { return problem.As(err) != nil && !IsUnavailable(err) }

// Refusal gives a write that the infra cluster refused a reason, and keeps the cluster's words. Any other error is
// returned as it is.
func Refusal(err error, reason, what string) error {
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return problem.Unwatched(reason, "the infra cluster refused %s: %v", what, err)
	}
	return err
}
