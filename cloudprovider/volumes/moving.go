package volumes

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
)

// What a relocation needs when the management cluster is also the infra cluster.
//
// +kubebuilder:rbac:groups=cdi.kubevirt.io,resources=datavolumes,verbs=patch
// +kubebuilder:rbac:groups=subresources.kubevirt.io,resources=virtualmachines/removevolume;virtualmachineinstances/removevolume,verbs=update

// Movable is a bridged volume as a relocation sees it, whoever has it.
type Movable struct {
	Volume
	// Tenancy has its cluster set, even if it was never recorded.
	Tenancy record.Tenancy
	// Object is what the rest was read from. A write that starts from it conflicts with any since.
	Object *cdiv1.DataVolume
}

// MovableOf returns nil for a DataVolume that is being deleted, or is no volume of a cluster in the namespace. One that was
// never recorded is found only if its cluster is among the known.
func MovableOf(dv *cdiv1.DataVolume, namespace string, known ...Owner) (*Movable, error) {
	if dv == nil || dv.DeletionTimestamp != nil {
		return nil, nil
	}
	item := volumeItem(dv)
	if item.Unreadable != nil {
		return nil, item.Unreadable
	}
	m := &Movable{Object: dv, Tenancy: ptr.Deref(item.Tenancy, record.Tenancy{})}
	// The labels outrank the record, as they do for the CSI controller.
	if i := slices.IndexFunc(known, item.of); i >= 0 {
		m.Tenancy.Cluster = known[i].Cluster()
	} else if id := item.ClusterID(); id != m.Tenancy.Cluster.ID {
		m.Tenancy.Cluster.ID, m.Tenancy.Cluster.Name = id, ""
	}
	if m.Tenancy.Cluster.ID == "" || m.Tenancy.Cluster.Namespace != namespace {
		return nil, nil
	}
	var err error
	m.Volume, err = volumeOf(dv)
	return m, err
}

// FetchAll asks the API server for every DataVolume of the namespace, for a choice that is made only once.
func FetchAll(ctx context.Context, conn *infracluster.Connection) ([]cdiv1.DataVolume, error) {
	var list cdiv1.DataVolumeList
	if err := conn.Client().List(ctx, &list, client.InNamespace(conn.Namespace())); err != nil {
		return nil, fmt.Errorf("listing the volumes of infra namespace %s: %w", conn.Namespace(), err)
	}
	return list.Items, nil
}

// Plugger returns a Plugger for the cluster's VMs.
func Plugger(conn *infracluster.Connection, cluster record.Cluster) (*disks.Plugger, error) {
	return disks.New(conn, Owner{ClusterID: cluster.ID, ClusterName: cluster.Name, ClusterNamespace: cluster.Namespace}.OwnsVM)
}

// requireNotHeld keeps either tenant from deleting a volume in mid-move: the source as its application is removed, and the
// target through a PersistentVolume that is left from an earlier stay.
func requireNotHeld(dv *cdiv1.DataVolume) error {
	tenancy, err := record.ReadTenancy(dv)
	if tenancy != nil && tenancy.Move != nil {
		return fmt.Errorf("%w: VolumeRelocation %s holds volume %s", ErrPrecondition, tenancy.Move.Request, dv.Name)
	}
	return err
}
