package infracluster

import snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

// Only package scratch touches these, and never with the manager's credential.
var _ = known(kind{object: &snapshotv1.VolumeSnapshotContent{}})
