// Package scratch makes a VM and storage that are to be thrown away, and removes them without a trace.
package scratch

import (
	"context"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
)

// RunLabel holds the ID of the run that made an object.
const RunLabel = "berth.cluster.x-k8s.io/verify-run"

// Open is infracluster.Open for a connection whose creates are not cancelled. One that was given up could still take
// effect after Clear has looked. The connection's request timeout still bounds them.
func Open(ctx context.Context, config *rest.Config, namespace string) (*infracluster.Connection, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return finishCreates{next} })
	return infracluster.Open(ctx, config, namespace)
}

type finishCreates struct{ http.RoundTripper }

func (f finishCreates) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodPost && request.Context().Err() == nil {
		request = request.WithContext(context.WithoutCancel(request.Context()))
	}
	return f.RoundTripper.RoundTrip(request)
}

// Tenant is one VM with its volumes and snapshots. It has a cluster ID that no Cluster has, so to every manager and CSI
// controller its objects are somebody else's, and theirs are to it.
type Tenant struct {
	*volumes.Store
	// Name is the VM's.
	Name string
	// RetainsSnapshots says that the snapshots' class has the policy Retain. Only then are their contents looked at, which
	// takes more permissions than Berth has.
	RetainsSnapshots bool

	conn *infracluster.Connection

	mu sync.Mutex
	// claims and snapshots hold all that were ever seen, since what is behind them can outlast them.
	claims    map[types.UID]*corev1.PersistentVolumeClaim
	snapshots map[types.UID]string
	// settled holds the claims and snapshots whose storage Follow has dealt with.
	settled sets.Set[types.UID]
}

// New returns a tenant of a run. It makes nothing yet.
func New(conn *infracluster.Connection, run, name string) (*Tenant, error) {
	store, err := volumes.New(conn, volumes.Owner{
		ClusterID: name, ClusterName: name, ClusterNamespace: conn.Namespace(), Prefix: "verify",
		// The store puts these on all that it makes.
		LegacyLabels: map[string]string{RunLabel: run},
	})
	return &Tenant{
		Store: store, Name: name, conn: conn,
		claims: map[types.UID]*corev1.PersistentVolumeClaim{}, snapshots: map[types.UID]string{}, settled: sets.New[types.UID](),
	}, err
}

// Guest describes the VM.
type Guest struct {
	// Image is a container disk.
	Image        string
	Memory       resource.Quantity
	NodeSelector map[string]string
}

// StartVM makes the VM, unless an earlier call did.
func (t *Tenant) StartVM(ctx context.Context, guest Guest) error {
	return client.IgnoreAlreadyExists(t.conn.Client().Create(ctx, t.render(guest)))
}

// RehearseVM tells whether the infra cluster would accept the VM, and makes nothing.
func (t *Tenant) RehearseVM(ctx context.Context, guest Guest) error {
	return t.conn.Client().Create(ctx, t.render(guest), client.DryRunAll)
}

// render sets no limits, which KubeVirt adds by itself where a quota needs them.
func (t *Tenant) render(guest Guest) *kubevirtv1.VirtualMachine {
	const root = "root"
	labels := t.Labels()
	delete(labels, infrav1.TenantStorageLabel)
	return &kubevirtv1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: t.conn.Namespace(), Name: t.Name, Labels: labels},
		Spec: kubevirtv1.VirtualMachineSpec{
			RunStrategy: new(kubevirtv1.RunStrategyAlways),
			Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: kubevirtv1.VirtualMachineInstanceSpec{
					NodeSelector: guest.NodeSelector,
					// It is not worth holding up a drain, or a deletion.
					EvictionStrategy:              new(kubevirtv1.EvictionStrategyNone),
					TerminationGracePeriodSeconds: new(int64(0)),
					Domain: kubevirtv1.DomainSpec{
						Memory: &kubevirtv1.Memory{Guest: &guest.Memory},
						Devices: kubevirtv1.Devices{
							// Without a network it can migrate whatever the default binding is, and nobody can reach it.
							AutoattachPodInterface: new(false),
							Disks: []kubevirtv1.Disk{{
								Name: root, DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}},
							}},
						},
					},
					Volumes: []kubevirtv1.Volume{{Name: root, VolumeSource: kubevirtv1.VolumeSource{
						ContainerDisk: &kubevirtv1.ContainerDiskSource{Image: guest.Image, ImagePullPolicy: corev1.PullIfNotPresent},
					}}},
				},
			},
		},
	}
}

// Observe returns the VM and its VMI as watched. Either may be nil.
func (t *Tenant) Observe(ctx context.Context, infra *infracluster.Access) (state vms.State, err error) {
	if state.VM, err = infracluster.OrNil(infra.VMs().Get(ctx, t.Name)); err == nil {
		state.VMI, err = infracluster.OrNil(infra.VMIs().Get(ctx, t.Name))
	}
	return state, err
}
