package controller

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

// A holder stops acting at most retryPeriod + renewDeadline after its last renewal, well before another copy may start.
// The deadline rides out the restart of a tenant's only API server. A standby looks up to 4.4 s apart, so it takes over within 30 s.
const (
	leaseDuration = 21 * time.Second
	renewDeadline = 16 * time.Second
	retryPeriod   = 2 * time.Second
)

var errLeaseLost = errors.New("lost the lease in the tenant cluster")

// lease lets one copy of the controller act at a time.
type lease struct {
	lock *resourcelock.LeaseLock

	mu sync.Mutex
	// term is nil until the lease is held, and ends with it.
	term  context.Context
	calls sync.WaitGroup
}

func newLease(tenant *rest.Config, namespace, holder string) (*lease, error) {
	tenant = rest.CopyConfig(tenant)
	tenant.Timeout = renewDeadline / 2 // So that one hung request does not cost the lease.
	client, err := coordinationv1.NewForConfig(tenant)
	if err != nil {
		return nil, err
	}
	pod, err := os.Hostname()
	return &lease{lock: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: LeaseName},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: cmp.Or(holder, pod+"_"+string(uuid.NewUUID()))},
	}}, err
}

// hold takes the lease and keeps it until ctx ends. Losing it is an error: the process must end, as only that sends its
// sidecars back to waiting. meanwhile runs in the background for the term.
func (l *lease) hold(ctx context.Context, meanwhile func(term context.Context)) error {
	lead := func(term context.Context) {
		l.begin(term)
		meanwhile(term)
	}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: l.lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: lead, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}
	elector.Run(ctx)
	if ctx.Err() == nil {
		return errLeaseLost
	}
	if elector.IsLeader() {
		l.release(ctx)
	}
	return nil
}

func (l *lease) begin(term context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.term = term
}

// release spares the next copy the wait for expiry. The elector's own release would come before the calls have ended.
func (l *lease) release(ctx context.Context) {
	l.mu.Lock()
	l.term = nil
	l.mu.Unlock()
	l.calls.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*retryPeriod)
	defer cancel()
	if record, _, err := l.lock.Get(ctx); err == nil && record.HolderIdentity == l.lock.Identity() {
		record.HolderIdentity = ""
		_ = l.lock.Update(ctx, *record) // Then it expires instead.
	}
}

// enter returns the current term and counts a call in it. It returns nil if the lease is not held.
func (l *lease) enter() (term context.Context, leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.term == nil || l.term.Err() != nil {
		return nil, func() {}
	}
	l.calls.Add(1)
	return l.term, l.calls.Done
}

func (l *lease) held() bool {
	term, leave := l.enter()
	leave()
	return term != nil
}

// guard refuses the controller's calls without the lease, and cancels those in flight when it ends.
func (l *lease) guard(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !strings.HasPrefix(info.FullMethod, "/"+csi.Controller_ServiceDesc.ServiceName+"/") ||
		info.FullMethod == csi.Controller_ControllerGetCapabilities_FullMethodName {
		return handler(ctx, request)
	}
	term, leave := l.enter()
	defer leave()
	if term == nil {
		return nil, status.Errorf(codes.Unavailable, "this copy of the controller does not hold the lease %s", l.lock.Describe())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	return handler(ctx, request)
}

// identity keeps the sidecars of a standby copy at their first step.
type identity struct {
	driver.Identity
	lease *lease
}

func (i identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(i.lease.held())}, nil
}
