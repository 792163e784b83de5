// Package disks attaches volumes to VMs and detaches them, under either of KubeVirt's hot-plug gates.
//
// KubeVirt's calls are not idempotent, and their success means only that a request was recorded. So every step is
// decided from the VM and its VMI, as watched.
package disks

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/keyed"
)

// The failures that callers tell apart.
var (
	// ErrNoVM also stands for somebody else's VM.
	ErrNoVM = errors.New("no such VM in this cluster")
	// ErrInUse says that a VM lists the volume.
	ErrInUse = errors.New("the volume is in use")
	// ErrMismatch says that the VM has the volume already, as a different disk.
	ErrMismatch = errors.New("the volume is attached with other settings")
	// ErrRefused says that repeating the request will not help.
	ErrRefused = errors.New("hot-plug refused")
	// ErrNotNow says that the VM is not running, or is migrating.
	ErrNotNow = errors.New("the VM can take no volume now")
	// ErrNoPort says that the VM has all the virtio disks that it can take.
	ErrNoPort = errors.New("no room for another virtio disk")
)

// Plugger serves the VMs of one cluster. Use only one for them at a time, as its locks are its own.
type Plugger struct {
	conn *infracluster.Connection
	api  *Subresources
	owns func(metav1.Object) bool

	// Neither lock is held while KubeVirt works. A volume's is taken before a VM's.
	volumes, vms keyed.Locks

	mu sync.Mutex
	// unseen holds the VMs that were asked to add a volume, until the watch shows what came of it.
	unseen sets.Set[pair]
}

type pair struct{ volume, vm string }

// New returns a Plugger that touches only the VMs and VMIs that owns accepts.
func New(conn *infracluster.Connection, owns func(metav1.Object) bool) (*Plugger, error) {
	config, httpClient := conn.Config()
	api, err := NewSubresources(config, httpClient, conn.Namespace())
	if err != nil {
		return nil, err
	}
	return &Plugger{conn: conn, api: api, owns: owns, unseen: sets.New[pair]()}, nil
}

// step is what to do next. The zero value means that the work is done.
type step struct {
	// waitingFor says what must change first.
	waitingFor string
	act        func(context.Context) error
}

func waitFor(format string, args ...any) (step, error) {
	return step{waitingFor: fmt.Sprintf(format, args...)}, nil
}

// drive takes the steps that decide returns. A wait that outlasts the context says what it was for.
func (p *Plugger) drive(ctx context.Context, decide func(context.Context, *infracluster.Access) (step, error)) error {
	// A request loses to any concurrent write of the VM, so the first retries are quick. They give up after about 10 s.
	pauses := wait.Backoff{Duration: 5 * time.Millisecond, Factor: 1.7, Jitter: 0.2, Steps: 14}
	for {
		var next step
		err := p.conn.Wait(ctx, func(infra *infracluster.Access) (_ string, err error) {
			next, err = decide(ctx, infra)
			return next.waitingFor, err
		})
		if err != nil || next.act == nil {
			return err
		}

		if err = next.act(ctx); err == nil {
			continue
		}
		if !errors.As(err, new(retryable)) || pauses.Steps == 0 {
			return err
		}
		select {
		case <-time.After(pauses.Step()):
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", err.Error(), ctx.Err())
		}
	}
}

// retryable marks a failed request that is worth deciding on again.
type retryable struct{ error }

func (r retryable) Unwrap() error { return r.error }

// request makes one call, as the only one for its VM.
func (p *Plugger) request(ctx context.Context, vm string, call func() error) error {
	unlock, err := p.vms.Lock(ctx, "VM "+vm)
	if err != nil {
		return err
	}
	defer unlock()

	switch err := call(); {
	case err == nil, errors.Is(err, ErrNoPort), apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		return err
	case refusedForGood(err):
		return fmt.Errorf("%w for VM %s: %w", ErrRefused, vm, err)
	default:
		return retryable{fmt.Errorf("hot-plug request for VM %s: %w", vm, err)}
	}
}

// refusedForGood tells KubeVirt's 422s apart. Admission gives causes, and a request that lost to another write of the VM has none.
func refusedForGood(err error) bool {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsInvalid(err) {
		return apierrors.IsBadRequest(err)
	}
	details := refusal.Status().Details
	// Admission can know of a migration before the watch does.
	return details != nil && len(details.Causes) > 0 && !strings.Contains(err.Error(), "migration is in progress")
}
