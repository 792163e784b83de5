package scratch

import (
	"context"
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
)

// Runs returns the runs that have objects in the namespace, each with the time of its oldest.
func Runs(ctx context.Context, conn *infracluster.Connection) (map[string]time.Time, error) {
	runs := map[string]time.Time{}
	for _, all := range []client.ObjectList{&kubevirtv1.VirtualMachineList{}, &cdiv1.DataVolumeList{}, &snapshotv1.VolumeSnapshotList{}} {
		if err := conn.Client().List(ctx, all, client.InNamespace(conn.Namespace()), client.HasLabels{RunLabel}); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if err := meta.EachListItem(all, func(item runtime.Object) error {
			obj := item.(client.Object)
			run, made := obj.GetLabels()[RunLabel], obj.GetCreationTimestamp().Time
			if oldest, seen := runs[run]; !seen || made.Before(oldest) {
				runs[run] = made
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// RemovalCommand returns the command that removes a run's objects. kubectl refuses a kind that is not installed.
func RemovalCommand(namespace, run string, withSnapshots bool) string {
	kinds := "virtualmachines,datavolumes"
	if withSnapshots {
		kinds = "virtualmachines,volumesnapshots,datavolumes"
	}
	return fmt.Sprintf("kubectl -n %s delete %s -l %s=%s", namespace, kinds, RunLabel, run)
}
