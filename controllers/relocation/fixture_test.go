package relocation_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
)

const ready = clusterv1.ReadyCondition

// fixture is two tenants whose infra namespace is the test's own.
type fixture struct {
	*controllertest.Fixture
	blue, green *tenant
	// app is the namespace of the claims, and class names the infra class and both tenants' class for it.
	app, class string
}

type tenant struct {
	*testenv.Server
	volumes.Owner
	cluster    *clusterv1.Cluster
	bridge     *infrav1.StorageBridge
	kubeconfig *corev1.Secret
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Fixture: env.Fixture(t)}
	f.app, f.class = f.Unique("app"), f.Unique("fast")
	f.blue, f.green = f.tenant("blue", f.SecondTenant), f.tenant("green", f.Tenant)
	f.blue.Create(t, f.appNamespace(), f.tenantClass(f.class))
	f.green.Create(t, f.tenantClass(f.class))
	return f
}

// setup is newFixture with a running manager.
func setup(t *testing.T) *fixture {
	f := newFixture(t)
	f.start(nil)
	return f
}

// tenant makes a cluster as Cluster API and the StorageBridge's reconciler leave it.
func (f *fixture) tenant(name string, server *testenv.Server) *tenant {
	t := &tenant{
		Server:     server,
		Owner:      volumes.Owner{ClusterID: f.Unique(name), ClusterName: name, ClusterNamespace: f.Namespace},
		cluster:    &clusterv1.Cluster{ObjectMeta: f.Meta(name), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(infrav1.ClusterKind, name)}},
		bridge:     &infrav1.StorageBridge{ObjectMeta: f.Meta(name), Spec: infrav1.StorageBridgeSpec{ClusterName: name}},
		kubeconfig: &corev1.Secret{ObjectMeta: f.Meta(name + "-kubeconfig"), Data: map[string][]byte{"value": server.Kubeconfig}},
	}
	t.cluster.Annotations = map[string]string{infrav1.ClusterID: t.ClusterID}
	t.bridge.Annotations = map[string]string{infrav1.ClusterID: t.ClusterID, infrav1.InfraNamespaceAnnotation: f.Namespace, infrav1.CredentialAnnotation: ""}
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}
	f.Expect(controllertest.Read(f.Fixture, f.Management, system)()).NotTo(BeNil())
	record.Infra{UID: string(system.UID)}.Write(t.bridge)
	f.Management.Create(f.T, t.kubeconfig, t.cluster, t.bridge)
	f.Edit(f.Management, t.cluster, func() { t.cluster.Status.Initialization.InfrastructureProvisioned = new(true) })
	return t
}

func (f *fixture) setKubeconfig(t *tenant, kubeconfig []byte) {
	f.Edit(f.Management, t.kubeconfig, func() { t.kubeconfig.Data["value"] = kubeconfig })
}

func (f *fixture) appNamespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.app}}
}

func (f *fixture) tenantClass(name string) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: infrav1.CSIDriverName,
		Parameters: map[string]string{"infraStorageClassName": f.class}, AllowVolumeExpansion: new(true),
	}
}

func size(text string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(text)}
}

func (f *fixture) newClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: f.app, Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: new(f.class), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: size("1Gi")},
	}}
}

// volume is a bridged volume, with its objects in blue.
type volume struct {
	dv    *cdiv1.DataVolume
	pv    *corev1.PersistentVolume
	claim *corev1.PersistentVolumeClaim
}

// provision gives blue a Bound claim, as the bridge would have made and recorded it.
func (f *fixture) provision(name string, changes ...func(*volume)) *volume {
	id := "pvc-" + f.Unique(name)
	v := &volume{claim: f.newClaim(name), dv: &cdiv1.DataVolume{ObjectMeta: f.Meta(id)}}
	v.claim.Labels, v.claim.Spec.VolumeName = map[string]string{"app": "db"}, id
	v.dv.Labels, v.dv.Spec.Storage = f.blue.Labels(), &cdiv1.StorageSpec{StorageClassName: &f.class}
	v.pv = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: id}, Spec: corev1.PersistentVolumeSpec{
		Capacity: size("1Gi"), AccessModes: v.claim.Spec.AccessModes, StorageClassName: f.class, MountOptions: []string{"noatime"},
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		ClaimRef:                      &corev1.ObjectReference{Namespace: f.app, Name: name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			Driver: infrav1.CSIDriverName, VolumeHandle: id, FSType: "xfs", VolumeAttributes: map[string]string{"serial": "old-serial", "bus": "virtio"},
		}},
	}}
	// The provisioner's mark keeps the binder from failing a released volume for want of a plugin.
	v.pv.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": infrav1.CSIDriverName}
	for _, change := range changes {
		change(v)
	}
	record.Volume{Size: 1 << 30}.Write(v.dv)
	record.Tenancy{
		Cluster: f.blue.Cluster(), Policy: v.pv.Spec.PersistentVolumeReclaimPolicy, Use: record.UseBound,
		Volume: record.PersistentVolumeOf(v.pv), Claim: record.ClaimOf(v.claim),
	}.Write(v.dv)
	infraClaim := f.newClaim(id)
	infraClaim.Namespace = f.Namespace
	f.Management.Create(f.T, v.dv, infraClaim)
	f.blue.Create(f.T, v.pv, v.claim)
	f.Eventually(f.claimIn(f.blue, name)).Should(beBoundTo(v))
	return v
}

func retained(v *volume) {
	v.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
}

// request creates a request from one tenant to the other for the named claims, unless it is changed to ask for more.
func (f *fixture) request(name string, from, to *tenant, changes ...func(*infrav1.VolumeRelocationSpec)) *infrav1.VolumeRelocation {
	r := &infrav1.VolumeRelocation{ObjectMeta: f.Meta(name)}
	r.Spec.TargetCluster = infrav1.ClusterName(to.ClusterName)
	if from != nil {
		r.Spec.SourceCluster = infrav1.ClusterName(from.ClusterName)
	}
	for _, change := range changes {
		change(&r.Spec)
	}
	if r.Spec.Claims == nil && r.Spec.Volumes == nil && r.Spec.Selector == nil {
		f.claims("data")(&r.Spec)
	}
	f.Management.Create(f.T, r)
	return r
}

// move makes a request, and waits until it has succeeded.
func (f *fixture) move(name string, from, to *tenant, changes ...func(*infrav1.VolumeRelocationSpec)) *infrav1.VolumeRelocation {
	f.T.Helper()
	r := f.request(name, from, to, changes...)
	f.Await(r, ready, infrav1.ReasonMoved)
	return r
}

func failover(spec *infrav1.VolumeRelocationSpec) { spec.Mode = infrav1.ModeFailover }

func (f *fixture) claims(names ...string) func(*infrav1.VolumeRelocationSpec) {
	return func(spec *infrav1.VolumeRelocationSpec) {
		for _, name := range names {
			spec.Claims = append(spec.Claims, infrav1.ClaimReference{Namespace: f.app, Name: name})
		}
	}
}

func (f *fixture) selector(spec *infrav1.VolumeRelocationSpec) {
	spec.Selector = &infrav1.ClaimSelector{Namespace: f.app, LabelSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}}
}

func (v *volume) byName(spec *infrav1.VolumeRelocationSpec) {
	spec.Volumes = append(spec.Volumes, infrav1.VolumeReference{Name: v.dv.Name})
}

func (f *fixture) claimIn(t *tenant, name string) func() (*corev1.PersistentVolumeClaim, error) {
	return controllertest.Read(f.Fixture, t.Server, f.newClaim(name))
}

func (f *fixture) pvIn(t *tenant, v *volume) func() (*corev1.PersistentVolume, error) {
	return controllertest.Read(f.Fixture, t.Server, v.pv.DeepCopy())
}

func beBoundTo(v *volume) types.GomegaMatcher {
	return And(HaveField("Status.Phase", corev1.ClaimBound), HaveField("Spec.VolumeName", v.pv.Name))
}

// tenancy returns the volume's record, which must agree with its labels.
func (f *fixture) tenancy(v *volume) *record.Tenancy {
	f.T.Helper()
	f.Expect(controllertest.Read(f.Fixture, f.Management, v.dv)()).NotTo(BeNil())
	tenancy, err := record.ReadTenancy(v.dv)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(v.dv.Labels).To(HaveKeyWithValue(infrav1.ClusterID, tenancy.Cluster.ID))
	return tenancy
}

func belongTo(t *tenant) types.GomegaMatcher { return HaveField("Cluster", t.Cluster()) }

func beHeld() types.GomegaMatcher { return HaveField("Move", Not(BeNil())) }

// plug makes a VM of the cluster that lists the volume, and is stuck in its deletion.
func (f *fixture) plug(t *tenant, v *volume) (unplug func()) {
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: f.Meta(t.ClusterName + "-worker")}
	vm.Labels = map[string]string{clusterv1.ClusterNameLabel: t.ClusterName, infrav1.MachineNamespaceLabel: f.Namespace}
	vm.Finalizers = []string{"example.com/host-is-down"}
	vm.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{Spec: kubevirtv1.VirtualMachineInstanceSpec{Volumes: []kubevirtv1.Volume{{
		Name: v.dv.Name, VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: v.dv.Name, Hotpluggable: true}},
	}}}}
	f.Management.Create(f.T, vm)
	f.Delete(f.Management, vm)
	return func() { f.Edit(f.Management, vm, func() { vm.Finalizers = nil }) }
}

// use makes a pod with the claim. Having no node, it goes as soon as it is deleted.
func (f *fixture) use(t *tenant) client.Object { return f.useOn(t, "data", "") }

func (f *fixture) useOn(t *tenant, claim, node string) client.Object {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.app, Name: "db-0"}, Spec: corev1.PodSpec{
		NodeName:   node,
		Containers: []corev1.Container{{Name: "db", Image: "db"}},
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}}},
	}}
	t.Create(f.T, pod)
	return pod
}

func (f *fixture) attach(t *tenant, v *volume) client.Object {
	attachment := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: v.pv.Name}, Spec: storagev1.VolumeAttachmentSpec{
		Attacher: infrav1.CSIDriverName, NodeName: "worker", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.pv.Name},
	}}
	t.Create(f.T, attachment)
	f.Edit(t.Server, attachment, func() { attachment.Status.Attached = true })
	return attachment
}
