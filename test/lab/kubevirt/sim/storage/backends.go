package storage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// The provisioners that the simulator answers for, in its own classes and in any that a test adds.
const (
	LINSTOR  = "linstor.csi.linbit.com"
	Ceph     = "rbd.csi.ceph.com"
	Longhorn = "driver.longhorn.io"
	NFS      = "nfs.csi.k8s.io"
	TopoLVM  = "topolvm.io"
	HPE      = "csi.hpe.com"
	// NFSSubdir is no CSI driver. It has no class of the simulator's own, and does not look at a claim's data source.
	NFSSubdir = "k8s-sigs.io/nfs-subdir-external-provisioner"
)

const (
	remoteAccessParameter = LINSTOR + "/allowRemoteVolumeAccess"
	zonalPoolsParameter   = "topologyConstrainedPools"
	fsTypeParameter       = "fsType"

	// SelectedNode is where the scheduler records the host of a late-binding claim's first consumer.
	SelectedNode = "volume.kubernetes.io/selected-node"
)

// Mode is a way in which a backend can serve a volume.
type Mode struct {
	Access corev1.PersistentVolumeAccessMode
	Volume corev1.PersistentVolumeMode
}

// Backend is what a provisioner can do.
type Backend struct {
	// Modes are in CDI's order of preference.
	Modes []Mode
	// SnapshotClass names the backend's VolumeSnapshotClass, if it takes snapshots.
	SnapshotClass string

	local, withoutCSI bool
}

var (
	sharedBlock = Mode{corev1.ReadWriteMany, corev1.PersistentVolumeBlock}
	sharedFile  = Mode{corev1.ReadWriteMany, corev1.PersistentVolumeFilesystem}
	singleBlock = Mode{corev1.ReadWriteOnce, corev1.PersistentVolumeBlock}
	singleFile  = Mode{corev1.ReadWriteOnce, corev1.PersistentVolumeFilesystem}

	backends = map[string]Backend{
		LINSTOR:  {Modes: []Mode{sharedBlock, singleBlock, singleFile}, SnapshotClass: "linstor"},
		Ceph:     {Modes: []Mode{sharedBlock, singleBlock, singleFile}, SnapshotClass: "ceph"},
		Longhorn: {Modes: []Mode{singleBlock, singleFile}, SnapshotClass: "longhorn"},
		HPE:      {Modes: []Mode{sharedBlock, singleBlock, singleFile}},
		NFS:      {Modes: []Mode{sharedFile}},
		TopoLVM:  {Modes: []Mode{singleBlock, singleFile}, local: true},

		NFSSubdir: {Modes: []Mode{sharedFile}, withoutCSI: true},
	}
)

// BackendOf returns the backend behind a provisioner's name, if it is simulated.
func BackendOf(provisioner string) (Backend, bool) {
	backend, ok := backends[provisioner]
	return backend, ok
}

// ProfileModes returns the modes that CDI knows for a class. For Longhorn they depend on the class's parameters.
func ProfileModes(class *storagev1.StorageClass) []Mode {
	switch {
	case class.Provisioner != Longhorn:
		return backends[class.Provisioner].Modes
	case class.Parameters["migratable"] == "true":
		return []Mode{sharedBlock, singleBlock}
	case class.Parameters["nfsOptions"] != "":
		return []Mode{sharedFile, singleFile}
	case class.Parameters[fsTypeParameter] != "":
		return []Mode{singleFile}
	}
	return []Mode{singleBlock}
}

// serves fails if the class cannot give the claim its modes. What can be shared can also be used by one.
func serves(class *storagev1.StorageClass, claim *corev1.PersistentVolumeClaim) error {
	modes := slices.Concat(backends[class.Provisioner].Modes, ProfileModes(class))
	if class.Provisioner == LINSTOR {
		modes = append(modes, sharedFile) // Through its own NFS server, of which CDI does not know.
	}
	for _, access := range claim.Spec.AccessModes {
		if !slices.ContainsFunc(modes, func(m Mode) bool {
			return m.Volume == *claim.Spec.VolumeMode && (access != corev1.ReadWriteMany || m.Access == access)
		}) {
			return fmt.Errorf("rpc error: code = InvalidArgument desc = access mode %s is not supported in %s mode", access, *claim.Spec.VolumeMode)
		}
	}
	return nil
}

// place picks the host at which a new volume is made, and returns the hosts that can then reach it: nil for all.
func (d *Driver) place(ctx context.Context, class *storagev1.StorageClass, selected string) (*corev1.VolumeNodeAffinity, error) {
	candidates, err := hosts.List(ctx, d.Client)
	if err != nil {
		return nil, err
	}
	candidates = slices.DeleteFunc(candidates, func(host corev1.Node) bool {
		_, allowed := allowedKeys(class, &host)
		return !allowed || selected != "" && host.Name != selected
	})
	if len(candidates) == 0 {
		return nil, errors.New("error generating accessibility requirements: no available topology found")
	}
	if candidates = slices.DeleteFunc(candidates, func(host corev1.Node) bool { return !hasPool(class, &host) }); len(candidates) == 0 {
		return nil, errors.New("rpc error: code = Internal desc = none of the topology constrained pools matched")
	}
	host := &candidates[rand.IntN(len(candidates))]
	keys, _ := allowedKeys(class, host)
	if backends[class.Provisioner].local || class.Parameters[remoteAccessParameter] == "false" {
		keys = []string{corev1.LabelHostname}
	} else if len(keys) == 0 && class.Parameters[zonalPoolsParameter] != "" {
		keys = []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone}
		if strings.Contains(class.Parameters[zonalPoolsParameter], `"rack"`) {
			keys = append(keys, hosts.RackKey)
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	var term corev1.NodeSelectorTerm
	for _, key := range keys {
		term.MatchExpressions = append(term.MatchExpressions,
			corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{host.Labels[key]}})
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}, nil
}

// hasPool reports whether a class has no pools, or one for the host.
func hasPool(class *storagev1.StorageClass, host *corev1.Node) bool {
	var pools []pool
	if json.Unmarshal([]byte(class.Parameters[zonalPoolsParameter]), &pools) != nil {
		return class.Parameters[zonalPoolsParameter] == ""
	}
	keys := map[string]string{"region": corev1.LabelTopologyRegion, "zone": corev1.LabelTopologyZone, "rack": hosts.RackKey}
	return slices.ContainsFunc(pools, func(p pool) bool {
		return !slices.ContainsFunc(p.Segments, func(s segment) bool { return host.Labels[keys[s.Label]] != s.Value })
	})
}

// allowedKeys returns the keys of the first term of the class's allowedTopologies that admits the host.
func allowedKeys(class *storagev1.StorageClass, host *corev1.Node) (keys []string, allowed bool) {
	for _, term := range class.AllowedTopologies {
		keys = nil
		for _, expression := range term.MatchLabelExpressions {
			if value, ok := host.Labels[expression.Key]; ok && slices.Contains(expression.Values, value) {
				keys = append(keys, expression.Key)
			}
		}
		if len(keys) == len(term.MatchLabelExpressions) {
			return keys, true
		}
	}
	return nil, len(class.AllowedTopologies) == 0
}
