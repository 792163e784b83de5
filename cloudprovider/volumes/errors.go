package volumes

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/capi-berth/berth/internal/infracluster"
)

// The failures that callers tell apart, besides those of package disks.
var (
	ErrNotFound = errors.New("not found")
	// ErrExists says that the name is taken by something that differs from the request.
	ErrExists = errors.New("the name is taken")
	// ErrInvalid says that the infra cluster cannot do what was asked, however often it is asked.
	ErrInvalid = errors.New("invalid request")
	ErrSize    = errors.New("size out of range")
	ErrQuota   = errors.New("over the infra cluster's quota")
	// ErrLimit says that the tenant has no room within its StorageBridge's limits.
	ErrLimit = errors.New("over the cluster's limits")
	// ErrDenied says that the infra cluster forbade a write, so that it had no effect.
	ErrDenied = errors.New("denied by the infra cluster")
	// ErrTopology says that a new volume cannot be where it is wanted.
	ErrTopology = errors.New("no zone fits")
	// ErrPrecondition says that something else has to happen first.
	ErrPrecondition = errors.New("not possible now")
	// ErrBusy says that an earlier operation on the name has yet to finish.
	ErrBusy = errors.New("an earlier operation is still in progress")
)

// final is true of a failure that does not end by itself.
func final(err error) bool {
	return slices.ContainsFunc([]error{ErrInvalid, ErrQuota, ErrTopology, ErrPrecondition, ErrNotFound}, func(kind error) bool {
		return errors.Is(err, kind)
	})
}

// refusal tells apart the ways in which the infra cluster turns down a write.
func refusal(err error) error {
	switch {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		return fmt.Errorf("%w: %w", ErrQuota, err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: %w", ErrDenied, err)
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return fmt.Errorf("%w: the infra cluster says: %w", ErrInvalid, err)
	case apierrors.IsAlreadyExists(err):
		return fmt.Errorf("%w: %w", ErrBusy, err)
	}
	return err
}

func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// optional turns a read that is not allowed into an empty answer.
func optional[T any](value T, err error) (none T, _ error) {
	if infracluster.IsUnreadable(err) {
		return none, nil
	}
	return value, err
}
