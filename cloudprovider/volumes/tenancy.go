package volumes

import (
	"context"
	"fmt"
	"maps"

	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
)

// Cluster returns the owner as records name it.
func (o Owner) Cluster() record.Cluster {
	return record.Cluster{Namespace: o.ClusterNamespace, Name: o.ClusterName, ID: o.ClusterID}
}

// Record stores a tenancy on a DataVolume or a VolumeSnapshot, and returns the object as it is then. It leaves read as it
// is, makes no request if nothing changes, and conflicts with any write since read, as that may have changed the owner.
func Record[T client.Object](ctx context.Context, conn *infracluster.Connection, read T, tenancy record.Tenancy) (T, error) {
	return rewrite(ctx, conn, read, tenancy, read.GetLabels())
}

// HandOver is Record, and in the same write gives the object to a cluster. It removes the former owner's kubevirt-csi labels.
func HandOver[T client.Object](ctx context.Context, conn *infracluster.Connection, read T, from, to Owner, tenancy record.Tenancy) (T, error) {
	labels := to.Labels()
	for key, value := range read.GetLabels() {
		_, legacy := from.LegacyLabels[key]
		if _, replaced := labels[key]; !legacy && !replaced {
			labels[key] = value
		}
	}
	tenancy.Cluster = to.Cluster()
	return rewrite(ctx, conn, read, tenancy, labels)
}

func rewrite[T client.Object](ctx context.Context, conn *infracluster.Connection, read T, tenancy record.Tenancy, labels map[string]string) (T, error) {
	obj := read.DeepCopyObject().(T)
	obj.SetLabels(maps.Clone(labels))
	tenancy.Write(obj)
	if tenancy.Policy != "" || tenancy.Move != nil || tenancy.Kept != "" {
		delete(obj.GetAnnotations(), infrav1.UnusedAnnotation)
	}
	if maps.Equal(labels, read.GetLabels()) && maps.Equal(obj.GetAnnotations(), read.GetAnnotations()) {
		return obj, nil
	}
	if err := conn.Client().Patch(ctx, obj, client.MergeFromWithOptions(read, client.MergeFromWithOptimisticLock{})); err != nil {
		return read, fmt.Errorf("recording the tenancy of %s: %w", read.GetName(), err)
	}
	return obj, nil
}
