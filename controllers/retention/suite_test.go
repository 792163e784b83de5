package retention_test

import (
	"context"
	"flag"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/credential"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/controllers/retention"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
)

const (
	del, retain = corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain
	settled     = infrav1.VolumesSettledCondition
)

var (
	env         controllertest.Env
	failsProbes func(client.ObjectKey) bool
)

func TestMain(m *testing.M) {
	// Some tests wait for the probes of a tenant.
	if err := flag.Lookup("test.parallel").Value.Set("16"); err != nil {
		panic(err)
	}
	env.Run(m, controllertest.Clusters{Infra: true, Tenant: true}, retention.Setup, credential.Setup, func(_ context.Context, _ ctrl.Manager, shared controllers.Shared) error {
		failsProbes = shared.Tenants.FailsProbes
		return nil
	})
}

// fixture is a cluster whose bridge is pinned to a namespace of the external infra cluster. The test plays
// Cluster API, the bridge's controller and the CSI driver.
type fixture struct {
	*controllertest.Fixture
	home              string
	toTenant, toInfra *link
	cluster           *clusterv1.Cluster
	bridge            *infrav1.StorageBridge
	credential        *corev1.Secret
}

func setup(t *testing.T) *fixture { return setupIn(env.Fixture(t)) }

func setupIn(namespace *controllertest.Fixture) *fixture {
	t := namespace.T
	f := &fixture{Fixture: namespace, home: env.Infra.Namespace(t)}
	f.Tenant.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.home}})
	f.toTenant, f.toInfra = f.link(f.Tenant), f.link(f.Infra)
	f.credential = &corev1.Secret{ObjectMeta: f.Meta("infra"), Data: map[string][]byte{"kubeconfig": f.toInfra.Kubeconfig}}
	f.Management.Create(t, f.credential)
	f.cluster, f.bridge = f.addCluster("c", f.home)
	return f
}

func (f *fixture) addCluster(name, id string) (*clusterv1.Cluster, *infrav1.StorageBridge) {
	cluster := &clusterv1.Cluster{ObjectMeta: f.Meta(name), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(infrav1.ClusterKind, name)}}
	cluster.Annotations, cluster.Finalizers = map[string]string{infrav1.ClusterID: id}, []string{clusterv1.ClusterFinalizer}
	bridge := &infrav1.StorageBridge{ObjectMeta: f.Meta(name), Spec: infrav1.StorageBridgeSpec{ClusterName: name}}
	bridge.Annotations = map[string]string{infrav1.ClusterID: id, infrav1.InfraNamespaceAnnotation: f.home, infrav1.CredentialAnnotation: f.credential.Name}
	record.Infra{Server: f.toInfra.URL}.Write(bridge)
	kubeconfig := &corev1.Secret{ObjectMeta: f.Meta(name + "-kubeconfig"), Data: map[string][]byte{"value": f.toTenant.Kubeconfig}}
	f.Management.Create(f.T, kubeconfig, cluster, bridge)
	f.Edit(f.Management, cluster, func() { cluster.Status.Initialization.InfrastructureProvisioned = new(true) })
	for _, obj := range []client.Object{bridge, cluster, f.credential} {
		f.Eventually(f.finalizers(obj)).Should(ContainElement(infrav1.VolumesFinalizer))
	}
	return cluster, bridge
}

func (f *fixture) finalizers(obj client.Object) func() ([]string, error) {
	return func() ([]string, error) {
		_, err := controllertest.Read(f.Fixture, f.Management, obj)()
		return obj.GetFinalizers(), err
	}
}

// ours names an infra object of the fixture's cluster, whose ID is its infra namespace.
func (f *fixture) ours(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: f.home, Name: "pvc-" + f.home + "-" + name, Labels: map[string]string{infrav1.ClusterID: f.home, infrav1.TenantStorageLabel: "true"},
	}
}

// volume is a DataVolume with its objects in the tenant.
type volume struct {
	*cdiv1.DataVolume
	pv    *corev1.PersistentVolume
	claim *corev1.PersistentVolumeClaim
}

func (f *fixture) dataVolume(name string, changes ...func(*cdiv1.DataVolume)) *cdiv1.DataVolume {
	dv := &cdiv1.DataVolume{ObjectMeta: f.ours(name), Spec: cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{}}}
	for _, change := range changes {
		change(dv)
	}
	f.Infra.Create(f.T, dv)
	return dv
}

// volume makes a bound volume, and waits until it is recorded.
func (f *fixture) volume(name string, policy corev1.PersistentVolumeReclaimPolicy, changes ...func(*cdiv1.DataVolume)) volume {
	f.T.Helper()
	v := volume{DataVolume: f.dataVolume(name, changes...)}
	modes, size := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	v.claim = &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.home, Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}
	f.Tenant.Create(f.T, v.claim)
	v.pv = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: v.Name}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: modes, Capacity: size, PersistentVolumeReclaimPolicy: policy, StorageClassName: "fast",
		ClaimRef:               &corev1.ObjectReference{Namespace: f.home, Name: name, UID: v.claim.UID},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: infrav1.CSIDriverName, VolumeHandle: v.Name}},
	}}
	f.Tenant.Create(f.T, v.pv)
	f.Eventually(f.tenancy(v.DataVolume)).Should(HaveField("Use", record.UseBound))
	return v
}

// snapshot makes a snapshot, and its content in the tenant unless the policy is empty.
func (f *fixture) snapshot(name string, of volume, policy snapshotv1.DeletionPolicy) *snapshotv1.VolumeSnapshot {
	f.T.Helper()
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: f.ours(name)}
	snapshot.Spec.Source.PersistentVolumeClaimName = new(of.Name)
	f.Infra.Create(f.T, snapshot)
	if policy != "" {
		f.Tenant.Create(f.T, &snapshotv1.VolumeSnapshotContent{ObjectMeta: metav1.ObjectMeta{Name: snapshot.Name}, Spec: snapshotv1.VolumeSnapshotContentSpec{
			Driver: infrav1.CSIDriverName, DeletionPolicy: policy, Source: snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: new(snapshot.Name)},
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: f.home, Name: name},
		}})
	}
	f.Eventually(f.tenancy(snapshot)).Should(And(HaveField("Cluster.Name", "c"), HaveField("Policy", BeEquivalentTo(policy))))
	return snapshot
}

// vm makes a VM of a cluster that lists the volumes.
func (f *fixture) vm(name, clusterID string, volumes ...volume) *kubevirtv1.VirtualMachine {
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: f.home, Name: name}}
	if vm.Spec.Template = (&kubevirtv1.VirtualMachineInstanceTemplateSpec{}); clusterID != "" {
		vm.Labels = map[string]string{infrav1.ClusterID: clusterID, clusterv1.ClusterNameLabel: "c"}
	}
	for _, v := range volumes {
		vm.Spec.Template.Spec.Volumes = append(vm.Spec.Template.Spec.Volumes, kubevirtv1.Volume{
			Name: v.Name, VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: v.Name}},
		})
	}
	f.Infra.Create(f.T, vm)
	return vm
}

func (f *fixture) tenancy(obj client.Object) func() (record.Tenancy, error) {
	return func() (record.Tenancy, error) {
		if _, err := controllertest.Read(f.Fixture, f.Infra, obj)(); err != nil {
			return record.Tenancy{}, err
		}
		tenancy, err := record.ReadTenancy(obj)
		return ptr.Deref(tenancy, record.Tenancy{}), err
	}
}

func (f *fixture) setPolicy(v volume, policy corev1.PersistentVolumeReclaimPolicy) {
	f.Edit(f.Tenant, v.pv, func() { v.pv.Spec.PersistentVolumeReclaimPolicy = policy })
}

// remove deletes an object whatever its finalizers.
func (f *fixture) remove(s *testenv.Server, obj client.Object) {
	f.T.Helper()
	f.Delete(s, obj)
	strip := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":[]}}`))
	f.Expect(client.IgnoreNotFound(s.Client.Patch(f.T.Context(), obj, strip))).To(Succeed())
}

func (f *fixture) dropFinalizer(obj client.Object, finalizer string) {
	f.T.Helper()
	f.Eventually(func() error {
		if _, err := controllertest.Read(f.Fixture, f.Management, obj)(); err != nil {
			return err
		}
		controllerutil.RemoveFinalizer(obj, finalizer)
		return f.Management.Client.Update(f.T.Context(), obj)
	}).Should(Succeed())
}

// dismantle plays Cluster API's part of a deletion.
func (f *fixture) dismantle() { f.dropFinalizer(f.cluster, clusterv1.ClusterFinalizer) }

func (f *fixture) deleteCluster() {
	f.T.Helper()
	f.Delete(f.Management, f.cluster)
	f.dismantle()
	f.AwaitGone(f.Management, f.cluster)
}

func (f *fixture) awaitOutage() {
	f.T.Helper()
	f.Eventually(failsProbes).WithArguments(client.ObjectKeyFromObject(f.cluster)).Should(BeTrue())
}

func (f *fixture) expectKept(obj client.Object, why record.Kept) {
	f.T.Helper()
	f.Expect(f.tenancy(obj)()).To(HaveField("Kept", why), obj.GetName())
}

func (f *fixture) expectDeleted(objects ...client.Object) {
	f.T.Helper()
	for _, obj := range objects {
		f.Expect(f.Exists(f.Infra, obj)).To(BeFalse(), "%s still exists", obj.GetName())
	}
}
