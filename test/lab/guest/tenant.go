package guest

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Tenants is the network that guests share: it knows which tenant answers at which endpoint.
type Tenants struct {
	// Pods, if valid, is the range from which each Node gets a subnet for its CNI.
	Pods netip.Prefix

	life context.Context
	etcd *controlplane.Etcd

	mu         sync.Mutex
	started    int
	byEndpoint map[netip.AddrPort]*Tenant
}

// NewTenants returns an empty network whose tenants keep their data in etcd, and serve their Nodes' ports until ctx ends.
func NewTenants(ctx context.Context, etcd *controlplane.Etcd) *Tenants {
	return &Tenants{life: ctx, etcd: etcd, byEndpoint: map[netip.AddrPort]*Tenant{}}
}

// At returns the tenant at an endpoint, or nil.
func (t *Tenants) At(endpoint netip.AddrPort) *Tenant {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byEndpoint[endpoint]
}

// Start starts an empty control plane. The endpoint and the authority may be zero, for new ones.
func (t *Tenants) Start(ctx context.Context, name string, endpoint netip.AddrPort, authority controlplane.Authority) (*Tenant, error) {
	t.mu.Lock()
	t.started++
	name = fmt.Sprintf("tenant-%d-%s", t.started, name) // A new cluster of an old name inherits nothing.
	t.mu.Unlock()

	server, err := t.etcd.StartAPIServer(ctx, controlplane.Options{Name: name, Address: endpoint, Authority: authority})
	if err != nil {
		return nil, err
	}
	tenant := &Tenant{
		APIServer: server,
		processes: []*controlplane.Process{server.Process},
		etcd:      newMembership(),
		holders:   sets.New[string](),
	}
	if err := tenant.start(ctx, t.life, t.Pods); err != nil {
		tenant.Halt()
		return nil, err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.byEndpoint[server.Address] = tenant
	return tenant, nil
}

// Tenant is a tenant cluster's real API server, controller manager and scheduler.
type Tenant struct {
	*controlplane.APIServer

	processes   []*controlplane.Process
	clientset   kubernetes.Interface
	kubeletPort int32
	etcd        *membership
	joined      sync.Map // From a hostname to the root disk that has been through kubeadm.

	mu      sync.Mutex
	holders sets.Set[string] // Control plane guests that run.
}

func (t *Tenant) start(ctx, life context.Context, pods netip.Prefix) (err error) {
	if t.clientset, err = kubernetes.NewForConfig(t.Config); err != nil {
		return err
	}
	if t.kubeletPort, err = t.serveKubelets(life); err != nil {
		return err
	}
	scheduler, err := t.StartScheduler()
	if err != nil {
		return err
	}
	t.processes = append(t.processes, scheduler)
	var args []string
	if pods.IsValid() {
		args = []string{"--allocate-node-cidrs", "--cluster-cidr=" + pods.String()}
	}
	manager, err := t.StartControllerManager(ctx, args...)
	if manager != nil {
		t.processes = append(t.processes, manager)
	}
	return err
}

// EnableSnapshots installs the snapshot CRDs and runs the real snapshot-controller, as a tenant's admin would.
func (t *Tenant) EnableSnapshots() error {
	if err := t.InstallCRDs(testenv.Snapshots); err != nil {
		return err
	}
	process, err := t.StartSnapshotController()
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.processes = append(t.processes, process)
	return nil
}

// Halt takes the control plane away, as an outage would. Its data stays.
func (t *Tenant) Halt() {
	for _, process := range t.processes {
		process.Kill()
	}
}

// Resume brings the control plane back after Halt.
func (t *Tenant) Resume(ctx context.Context) error {
	for _, process := range t.processes {
		if err := process.Start(); err != nil {
			return err
		}
		// The API server is first, and the others give up if it is away for long.
		if err := t.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// hold keeps the control plane running for as long as any of its machines does.
func (t *Tenant) hold(ctx context.Context, hostname string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holders.Insert(hostname)
	return t.Resume(ctx)
}

func (t *Tenant) release(hostname string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.holders.Delete(hostname).Len() == 0 {
		t.Halt()
	}
}
