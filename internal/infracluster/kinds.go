package infracluster

import (
	"maps"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/capi-berth/berth/internal/scheme"
)

// kind describes how one kind is cached.
type kind struct {
	object     client.Object
	gvk        schema.GroupVersionKind
	resource   schema.GroupVersionResource
	namespaced bool
	// ofTenants marks kinds of which a Pool caches only the objects that belong to some tenant cluster.
	ofTenants bool
	// fields selects the objects worth caching. It may be empty.
	fields string
	// trim drops what nobody reads, and same hides the updates that touch only that. Both may be nil.
	trim func(client.Object) client.Object
	same func(a, b client.Object) bool
}

// transform keeps the cache small.
func (k *kind) transform(item any) (any, error) {
	obj := item.(client.Object)
	obj.SetManagedFields(nil)
	if k.trim != nil {
		obj = k.trim(obj)
	}
	return obj, nil
}

// mapper knows the kinds below, which spares every connection a discovery.
var mapper = meta.NewDefaultRESTMapper(nil)

func known(k kind) *kind {
	gvk, err := apiutil.GVKForObject(k.object, scheme.Scheme)
	utilruntime.Must(err)
	scope := meta.RESTScopeRoot
	if k.namespaced {
		scope = meta.RESTScopeNamespace
	}
	mapper.Add(gvk, scope)
	k.gvk = gvk
	k.resource, _ = meta.UnsafeGuessKindToResource(gvk)
	return &k
}

var (
	vmKind           = known(kind{object: &kubevirtv1.VirtualMachine{}, namespaced: true, ofTenants: true})
	vmiKind          = known(kind{object: &kubevirtv1.VirtualMachineInstance{}, namespaced: true, ofTenants: true})
	migrationKind    = known(kind{object: &kubevirtv1.VirtualMachineInstanceMigration{}, namespaced: true})
	dataVolumeKind   = known(kind{object: &cdiv1.DataVolume{}, namespaced: true})
	claimKind        = known(kind{object: &corev1.PersistentVolumeClaim{}, namespaced: true})
	snapshotKind     = known(kind{object: &snapshotv1.VolumeSnapshot{}, namespaced: true})
	serviceKind      = known(kind{object: &corev1.Service{}, namespaced: true})
	secretKind       = known(kind{object: &corev1.Secret{}, namespaced: true})
	preferenceKind   = known(kind{object: &instancetypev1.VirtualMachinePreference{}, namespaced: true})
	clusterPrefKind  = known(kind{object: &instancetypev1.VirtualMachineClusterPreference{}})
	instancetypeKind = known(kind{object: &instancetypev1.VirtualMachineInstancetype{}, namespaced: true})
	clusterTypeKind  = known(kind{object: &instancetypev1.VirtualMachineClusterInstancetype{}})
	volumeKind       = known(kind{object: &corev1.PersistentVolume{}})
	storageClassKind = known(kind{object: &storagev1.StorageClass{}})
	profileKind      = known(kind{object: &cdiv1.StorageProfile{}})
	cdiConfigKind    = known(kind{object: &cdiv1.CDIConfig{}})
	snapshotClsKind  = known(kind{object: &snapshotv1.VolumeSnapshotClass{}})
	hostKind         = known(kind{
		object: &corev1.Node{},
		trim: func(node client.Object) client.Object {
			return &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: node.GetName(), ResourceVersion: node.GetResourceVersion(), Labels: node.GetLabels()},
				Spec:       corev1.NodeSpec{Unschedulable: node.(*corev1.Node).Spec.Unschedulable},
			}
		},
		same: func(a, b client.Object) bool { return maps.Equal(a.GetLabels(), b.GetLabels()) },
	})
	warningKind = known(kind{object: &corev1.Event{}, namespaced: true, fields: "type=Warning,involvedObject.kind=PersistentVolumeClaim"})
)

// VMs reads VirtualMachines. Through a Connector, the cache holds only those with a cluster name label, and what slim leaves of them.
func (i *Access) VMs() View[*kubevirtv1.VirtualMachine] {
	return View[*kubevirtv1.VirtualMachine]{i, vmKind}
}

// VMIs reads VirtualMachineInstances, whose cache is limited as that of VMs is.
func (i *Access) VMIs() View[*kubevirtv1.VirtualMachineInstance] {
	return View[*kubevirtv1.VirtualMachineInstance]{i, vmiKind}
}

// Migrations reads VirtualMachineInstanceMigrations.
func (i *Access) Migrations() View[*kubevirtv1.VirtualMachineInstanceMigration] {
	return View[*kubevirtv1.VirtualMachineInstanceMigration]{i, migrationKind}
}

// DataVolumes reads DataVolumes.
func (i *Access) DataVolumes() View[*cdiv1.DataVolume] {
	return View[*cdiv1.DataVolume]{i, dataVolumeKind}
}

// Claims reads PersistentVolumeClaims.
func (i *Access) Claims() View[*corev1.PersistentVolumeClaim] {
	return View[*corev1.PersistentVolumeClaim]{i, claimKind}
}

// ClaimWarnings reads the warning Events of PersistentVolumeClaims.
func (i *Access) ClaimWarnings() View[*corev1.Event] {
	return View[*corev1.Event]{i, warningKind}
}

// Snapshots reads VolumeSnapshots.
func (i *Access) Snapshots() View[*snapshotv1.VolumeSnapshot] {
	return View[*snapshotv1.VolumeSnapshot]{i, snapshotKind}
}

// Services reads Services.
func (i *Access) Services() View[*corev1.Service] {
	return View[*corev1.Service]{i, serviceKind}
}

// Secrets reads Secrets, which are never cached.
func (i *Access) Secrets() Live[*corev1.Secret] {
	return View[*corev1.Secret]{i, secretKind}
}

// Preferences reads VirtualMachinePreferences.
func (i *Access) Preferences() View[*instancetypev1.VirtualMachinePreference] {
	return View[*instancetypev1.VirtualMachinePreference]{i, preferenceKind}
}

// ClusterPreferences reads VirtualMachineClusterPreferences.
func (i *Access) ClusterPreferences() View[*instancetypev1.VirtualMachineClusterPreference] {
	return View[*instancetypev1.VirtualMachineClusterPreference]{i, clusterPrefKind}
}

// Instancetypes reads VirtualMachineInstancetypes.
func (i *Access) Instancetypes() View[*instancetypev1.VirtualMachineInstancetype] {
	return View[*instancetypev1.VirtualMachineInstancetype]{i, instancetypeKind}
}

// ClusterInstancetypes reads VirtualMachineClusterInstancetypes.
func (i *Access) ClusterInstancetypes() View[*instancetypev1.VirtualMachineClusterInstancetype] {
	return View[*instancetypev1.VirtualMachineClusterInstancetype]{i, clusterTypeKind}
}

// Volumes reads PersistentVolumes. They are never cached, as most are other people's.
func (i *Access) Volumes() Live[*corev1.PersistentVolume] {
	return View[*corev1.PersistentVolume]{i, volumeKind}
}

// StorageClasses reads StorageClasses.
func (i *Access) StorageClasses() View[*storagev1.StorageClass] {
	return View[*storagev1.StorageClass]{i, storageClassKind}
}

// StorageProfiles reads CDI's StorageProfiles.
func (i *Access) StorageProfiles() View[*cdiv1.StorageProfile] {
	return View[*cdiv1.StorageProfile]{i, profileKind}
}

// CDIConfigs reads CDI's configuration.
func (i *Access) CDIConfigs() View[*cdiv1.CDIConfig] {
	return View[*cdiv1.CDIConfig]{i, cdiConfigKind}
}

// SnapshotClasses reads VolumeSnapshotClasses.
func (i *Access) SnapshotClasses() View[*snapshotv1.VolumeSnapshotClass] {
	return View[*snapshotv1.VolumeSnapshotClass]{i, snapshotClsKind}
}

// Hosts reads the infra cluster's Nodes. The cache holds only their names, labels and cordons, and a cordon wakes nobody.
func (i *Access) Hosts() View[*corev1.Node] {
	return View[*corev1.Node]{i, hostKind}
}
