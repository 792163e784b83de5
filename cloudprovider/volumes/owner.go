package volumes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

// snapshotPrefix is external-snapshotter's.
const snapshotPrefix = "snapshot"

// Owner is a tenant cluster.
//
// The labels of a volume's DataVolume alone say whose it is; the claim's are a copy that goes stale. A cluster ID there
// outranks kubevirt-csi's labels, so one write of Labels hands any volume to another cluster.
type Owner struct {
	ClusterID, ClusterName, ClusterNamespace string
	// LegacyLabels are those of the kubevirt-csi install that served the cluster, if one did.
	LegacyLabels map[string]string
	// Prefix starts the name of every new volume, and of every one that kubevirt-csi made.
	Prefix string
}

// OwnerOf returns the cluster that a bridge has recorded. It needs no Cluster, which may be gone.
func OwnerOf(bridge *infrav1.StorageBridge) Owner {
	takeover := bridge.Spec.Takeover.OrDefault()
	return Owner{
		ClusterID: bridge.Annotations[infrav1.ClusterID], ClusterName: bridge.Spec.ClusterName, ClusterNamespace: bridge.Namespace,
		LegacyLabels: takeover.Labels, Prefix: takeover.VolumePrefix,
	}
}

func (o Owner) validate() error {
	if o.ClusterID == "" || o.ClusterName == "" || o.ClusterNamespace == "" {
		return fmt.Errorf("a cluster needs an ID, a name and a namespace, and has %q, %q and %q", o.ClusterID, o.ClusterName, o.ClusterNamespace)
	}
	if causes := validation.IsDNS1123Label(o.VolumeID("")); len(causes) > 0 {
		return fmt.Errorf("the volume prefix %q gives names that a disk cannot have: %s", o.Prefix, strings.Join(causes, "; "))
	}
	return metavalidation.ValidateLabels(o.Labels(), field.NewPath("volume labels")).ToAggregate()
}

// Labels returns the labels of the cluster's volumes and snapshots. kubevirt-csi's keep the way back open.
func (o Owner) Labels() map[string]string {
	all := map[string]string{}
	maps.Copy(all, o.LegacyLabels)
	all[infrav1.ClusterID], all[infrav1.TenantStorageLabel] = o.ClusterID, "true"
	return all
}

// OwnsVolume reports whether a DataVolume is one of the tenant's volumes.
func (o Owner) OwnsVolume(dv metav1.Object) bool { return o.ownsStorage(dv, o.Prefix+"-") }

// OwnsSnapshot reports whether a VolumeSnapshot is one of the tenant's.
func (o Owner) OwnsSnapshot(snapshot metav1.Object) bool { return o.ownsStorage(snapshot, "") }

func (o Owner) ownsStorage(obj metav1.Object, legacyPrefix string) bool {
	// A boot disk, or a snapshot of one, can have any name and the cluster's labels.
	if slices.ContainsFunc(obj.GetOwnerReferences(), partOfVM) {
		return false
	}
	if id, stamped := obj.GetLabels()[infrav1.ClusterID]; stamped {
		return id == o.ClusterID && obj.GetLabels()[infrav1.TenantStorageLabel] == "true" && !o.ofAnotherNamespace(obj)
	}
	return len(o.LegacyLabels) > 0 && strings.HasPrefix(obj.GetName(), legacyPrefix) &&
		labels.SelectorFromValidatedSet(o.LegacyLabels).Matches(labels.Set(obj.GetLabels())) && !o.ofAnotherNamespace(obj)
}

// ofAnotherNamespace goes by the one thing about a cluster that its team cannot choose. An ID and labels can be copied.
func (o Owner) ofAnotherNamespace(obj metav1.Object) bool {
	tenancy, _ := record.ReadTenancy(obj) // Nothing is changed under a record that cannot be read.
	return tenancy != nil && tenancy.Cluster.Namespace != "" && tenancy.Cluster.Namespace != o.ClusterNamespace
}

func partOfVM(owner metav1.OwnerReference) bool {
	return strings.HasPrefix(owner.Kind, kubevirtv1.VirtualMachineGroupVersionKind.Kind)
}

// OwnsVM reports whether a VM or VMI is one of the cluster's machines. What CAPK made has no cluster ID.
func (o Owner) OwnsVM(vm metav1.Object) bool {
	has := vm.GetLabels()
	if id, stamped := has[infrav1.ClusterID]; stamped {
		return id == o.ClusterID && cmp.Or(has[infrav1.MachineNamespaceLabel], o.ClusterNamespace) == o.ClusterNamespace
	}
	return has[clusterv1.ClusterNameLabel] == o.ClusterName && has[infrav1.MachineNamespaceLabel] == o.ClusterNamespace
}

// VolumeID returns the name of the DataVolume for a name that the tenant chose.
func (o Owner) VolumeID(name string) string { return o.objectName(o.Prefix, name) }

// SnapshotID returns the name of the VolumeSnapshot for a name that the tenant chose.
func (o Owner) SnapshotID(name string) string { return o.objectName(snapshotPrefix, name) }

var uidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// objectName keeps the sidecars' usual names, as kubevirt-csi did. It replaces any other, so that a tenant cannot take a
// name that a neighbour's boot disk is going to need.
func (o Owner) objectName(prefix, name string) string {
	if _, usual := uidIn(prefix, name); usual {
		return name
	}
	return prefix + "-" + digest(o.ClusterID+"/"+name, len("00000000-0000-0000-0000-000000000000"))
}

// ClaimOf returns the UID of the tenant's claim that a volume was made for, if its ID tells.
func (o Owner) ClaimOf(id string) (types.UID, bool) { return uidIn(o.Prefix, id) }

func uidIn(prefix, name string) (types.UID, bool) {
	uid, ok := strings.CutPrefix(name, prefix+"-")
	return types.UID(uid), ok && uidPattern.MatchString(uid)
}

func digest(text string, length int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])[:length]
}

// validName is false of an ID that no object can have, and that must not become part of a URL.
func validName(id string) bool { return len(validation.IsDNS1123Subdomain(id)) == 0 }
