package infracluster

import (
	"context"
	"reflect"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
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
	// fields and labels select the objects worth caching. They may be empty.
	fields, labels string
	// trim drops what nobody reads. It may be nil.
	trim func(client.Object) client.Object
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

var (
	// mapper knows every kind that is used, which spares each connection a discovery.
	mapper = meta.NewDefaultRESTMapper(nil)
	kinds  = map[reflect.Type]*kind{}
)

// otherVMIs are those that a Pool's cache of VMIs leaves out.
var otherVMIs = newKind(kind{namespaced: true, labels: "!" + clusterv1.ClusterNameLabel, trim: trimToName}, &kubevirtv1.VirtualMachineInstance{})

func newKind(k kind, object client.Object) *kind {
	gvk, err := apiutil.GVKForObject(object, scheme.Scheme)
	utilruntime.Must(err)
	scope := meta.RESTScopeRoot
	if k.namespaced {
		scope = meta.RESTScopeNamespace
	}
	mapper.Add(gvk, scope)
	k.object, k.gvk = object, gvk
	k.resource, _ = meta.UnsafeGuessKindToResource(gvk)
	return &k
}

func init() {
	register := func(k kind, objects ...client.Object) {
		for _, object := range objects {
			kinds[reflect.TypeOf(object)] = newKind(k, object)
		}
	}
	register(kind{namespaced: true, ofTenants: true},
		&kubevirtv1.VirtualMachine{}, &kubevirtv1.VirtualMachineInstance{}, &corev1.ServiceAccount{}, &rbacv1.Role{}, &rbacv1.RoleBinding{})
	register(kind{ofTenants: true}, &rbacv1.ClusterRole{}, &rbacv1.ClusterRoleBinding{})
	register(kind{namespaced: true},
		&kubevirtv1.VirtualMachineInstanceMigration{}, &cdiv1.DataVolume{}, &corev1.PersistentVolumeClaim{}, &snapshotv1.VolumeSnapshot{}, &corev1.Service{},
		&discoveryv1.EndpointSlice{}, &networkingv1.NetworkPolicy{}, &corev1.Endpoints{}, //nolint:staticcheck // Kubernetes still writes them.
		&corev1.Secret{}, &instancetypev1.VirtualMachinePreference{}, &instancetypev1.VirtualMachineInstancetype{}, &kubevirtv1.KubeVirt{},
		&cdiv1.DataSource{}, &cdiv1.VolumeCloneSource{})
	register(kind{},
		&instancetypev1.VirtualMachineClusterPreference{}, &instancetypev1.VirtualMachineClusterInstancetype{}, &corev1.PersistentVolume{}, &storagev1.StorageClass{},
		&cdiv1.StorageProfile{}, &cdiv1.CDIConfig{}, &cdiv1.CDI{}, &snapshotv1.VolumeSnapshotClass{}, &snapshotv1.VolumeSnapshotContent{})
	register(kind{namespaced: true, fields: "type=Warning,involvedObject.kind=PersistentVolumeClaim"}, &corev1.Event{})
	register(kind{fields: metav1.ObjectNameField + "=" + metav1.NamespaceSystem}, &corev1.Namespace{})
	register(kind{trim: trimHost}, &corev1.Node{})
}

// Of reads one of the kinds above. Those that are read in many places have a method.
func Of[T client.Object](i *Access) View[T] { return View[T]{i, kinds[reflect.TypeFor[T]()]} }

// AccountPart reads the ServiceAccount, role or binding that has the kind and name of like. Through a Connector, the
// caches hold only those with a cluster name label.
func (i *Access) AccountPart(ctx context.Context, like client.Object) (client.Object, error) {
	return View[client.Object]{i, kinds[reflect.TypeOf(like)]}.Get(ctx, like.GetName())
}

// VMs reads VirtualMachines. Through a Connector, the cache holds only those with a cluster name label, and what slim leaves of them.
func (i *Access) VMs() View[*kubevirtv1.VirtualMachine] { return Of[*kubevirtv1.VirtualMachine](i) }

// VMIs reads VirtualMachineInstances, whose cache is limited as that of VMs is.
func (i *Access) VMIs() View[*kubevirtv1.VirtualMachineInstance] {
	return Of[*kubevirtv1.VirtualMachineInstance](i)
}

// HasOtherVMI is true if a VMI that is no machine's has the name.
func (i *Access) HasOtherVMI(ctx context.Context, name string) (bool, error) {
	_, err := View[client.Object]{i, otherVMIs}.Peek(ctx, name)
	return err == nil, client.IgnoreNotFound(err)
}

// Migrations reads VirtualMachineInstanceMigrations.
func (i *Access) Migrations() View[*kubevirtv1.VirtualMachineInstanceMigration] {
	return Of[*kubevirtv1.VirtualMachineInstanceMigration](i)
}

// DataVolumes reads DataVolumes.
func (i *Access) DataVolumes() View[*cdiv1.DataVolume] { return Of[*cdiv1.DataVolume](i) }

// Claims reads PersistentVolumeClaims.
func (i *Access) Claims() View[*corev1.PersistentVolumeClaim] {
	return Of[*corev1.PersistentVolumeClaim](i)
}

// ClaimWarnings reads the warning Events of PersistentVolumeClaims.
func (i *Access) ClaimWarnings() View[*corev1.Event] { return Of[*corev1.Event](i) }

// Snapshots reads VolumeSnapshots.
func (i *Access) Snapshots() View[*snapshotv1.VolumeSnapshot] {
	return Of[*snapshotv1.VolumeSnapshot](i)
}

// Secrets reads Secrets, which are never cached.
func (i *Access) Secrets() Live[*corev1.Secret] { return Of[*corev1.Secret](i) }

// Volumes reads PersistentVolumes. They are never cached, as most are other people's.
func (i *Access) Volumes() Live[*corev1.PersistentVolume] { return Of[*corev1.PersistentVolume](i) }

// StorageClasses reads StorageClasses.
func (i *Access) StorageClasses() View[*storagev1.StorageClass] {
	return Of[*storagev1.StorageClass](i)
}

// SnapshotClasses reads VolumeSnapshotClasses.
func (i *Access) SnapshotClasses() View[*snapshotv1.VolumeSnapshotClass] {
	return Of[*snapshotv1.VolumeSnapshotClass](i)
}

// Hosts reads the infra cluster's Nodes. The cache holds only what trimHost leaves of them, and a label wakes readers only
// once it is heeded, which vms.ReadHosts sees to.
func (i *Access) Hosts() View[*corev1.Node] { return Of[*corev1.Node](i) }
