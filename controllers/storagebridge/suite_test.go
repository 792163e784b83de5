package storagebridge_test

import (
	"context"
	"sync"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/controllers/storagebridge"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/testenv"
)

const (
	remote, zonal, local, unknown = "rbd.csi.ceph.com", "ebs.csi.aws.com", "topolvm.io", "example.com/disk"
	defaultMark                   = "storageclass.kubernetes.io/is-default-class"
	image                         = "example.com/berth:test"
)

var (
	env controllertest.Env
	// turn makes the tests take turns, as classes have no namespace.
	turn sync.Mutex
)

func TestMain(m *testing.M) {
	env.Run(m, controllertest.Clusters{Tenant: true, SecondTenant: true}, (&storagebridge.Options{Image: image}).Setup)
}

// fixture is a cluster with a bridge, which a test may change before it calls create. The management cluster is also the
// infra cluster, with or without a credential.
type fixture struct {
	*controllertest.Fixture
	infra, tenant *testenv.Server
	cluster       *clusterv1.Cluster
	infraCluster  *infrav1.KubevirtCluster
	bridge        *infrav1.StorageBridge
}

func setup(t *testing.T) *fixture {
	f := &fixture{Fixture: env.Fixture(t), infra: env.Management, tenant: env.Tenant}
	turn.Lock()
	t.Cleanup(turn.Unlock)
	t.Cleanup(f.clear)
	return f.withCluster()
}

func (f *fixture) withCluster() *fixture {
	f.installSnapshotCRDs(f.infra)
	f.cluster = &clusterv1.Cluster{ObjectMeta: f.Meta("c"), Spec: clusterv1.ClusterSpec{
		InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: infrav1.ClusterKind, Name: "infra"},
	}}
	f.infraCluster = &infrav1.KubevirtCluster{ObjectMeta: f.Meta("infra")}
	f.bridge = &infrav1.StorageBridge{ObjectMeta: f.Meta("bridge"), Spec: infrav1.StorageBridgeSpec{ClusterName: "c"}}
	return f
}

// installSnapshotCRDs installs them unless they are there.
func (f *fixture) installSnapshotCRDs(s *testenv.Server) {
	if !f.Exists(s, snapshotClassCRD()) {
		options := envtest.CRDInstallOptions{Paths: []string{testenv.Path(string(testenv.Snapshots))}, MaxTime: time.Minute}
		f.Expect(envtest.InstallCRDs(s.Config, options)).Error().NotTo(HaveOccurred())
	}
}

func snapshotClassCRD() client.Object {
	return &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "volumesnapshotclasses.snapshot.storage.k8s.io"}}
}

// create makes the cluster as Cluster API would, and then the bridge.
func (f *fixture) create() {
	f.Management.Create(f.T, f.cluster, &corev1.Secret{ObjectMeta: f.Meta("c-kubeconfig"), Data: map[string][]byte{"value": f.tenant.Kubeconfig}})
	f.Own(f.cluster, f.infraCluster)
	f.Management.Create(f.T, f.infraCluster)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Status.Initialization.InfrastructureProvisioned = new(true) })
	f.Management.Create(f.T, f.bridge)
}

// clear stops the bridge, and empties both clusters for the next test.
func (f *fixture) clear() {
	ctx := context.WithoutCancel(f.T.Context())
	var bridges infrav1.StorageBridgeList
	f.Expect(f.Management.Client.List(ctx, &bridges, client.InNamespace(f.Namespace))).To(Succeed())
	for i := range bridges.Items {
		bridge := &bridges.Items[i]
		// Once it reports the pause, no pass is under way.
		pause := client.RawPatch("application/merge-patch+json", []byte(`{"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}`))
		f.Expect(f.Management.Client.Patch(ctx, bridge, pause)).To(Succeed())
		f.Eventually(func() ([]metav1.Condition, error) {
			err := f.Management.Client.Get(ctx, client.ObjectKeyFromObject(bridge), bridge)
			return bridge.Status.Conditions, err
		}).Should(ContainElement(HaveField("Reason", clusterv1.PausedReason)))
	}
	f.Expect(client.IgnoreNotFound(f.Management.Client.Delete(ctx, f.cluster))).To(Succeed())
	for server, kinds := range map[*testenv.Server][]client.Object{
		f.infra:  {&storagev1.StorageClass{}, &snapshotv1.VolumeSnapshotClass{}, &cdiv1.StorageProfile{}, &corev1.Node{}},
		f.tenant: {&storagev1.StorageClass{}, &snapshotv1.VolumeSnapshotClass{}, &storagev1.CSIDriver{}, &appsv1.DaemonSet{}, &corev1.Node{}},
	} {
		for _, kind := range kinds {
			f.Expect(server.Client.DeleteAllOf(ctx, kind, client.InNamespace(deploy.TenantNamespace))).To(Or(Succeed(), MatchError(meta.IsNoMatchError, "an unknown kind")))
		}
	}
}

func (f *fixture) await(conditionType, reason string, words ...string) {
	f.T.Helper()
	f.Await(f.bridge, conditionType, reason, words...)
}

func (f *fixture) edit(change func(*infrav1.StorageBridgeSpec)) {
	f.T.Helper()
	f.Edit(f.Management, f.bridge, func() { change(&f.bridge.Spec) })
}

func (f *fixture) status() (infrav1.StorageBridgeStatus, error) {
	bridge, err := controllertest.Read(f.Fixture, f.Management, f.bridge)()
	return bridge.Status, err
}

func class(name, provisioner string, zones ...string) *storagev1.StorageClass {
	c := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner}
	if len(zones) > 0 {
		c.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelTopologyZone, Values: zones}},
		}}
	}
	return c
}

// bridged returns a class as a tenant would write it.
func bridged(name, infraClass string) *storagev1.StorageClass {
	c := class(name, infrav1.CSIDriverName)
	c.Parameters = map[string]string{"infraStorageClassName": infraClass}
	return c
}

func asDefault(c *storagev1.StorageClass) *storagev1.StorageClass {
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, defaultMark, "true")
	return c
}

func (f *fixture) tenantClass(name string) func() (*storagev1.StorageClass, error) {
	return controllertest.Read(f.Fixture, f.tenant, class(name, ""))
}

// mapping is the tenant's classes, as name to infra class, with a star on a default.
type mapping = map[string]string

func (f *fixture) tenantClasses() mapping {
	var list storagev1.StorageClassList
	f.Expect(f.tenant.Client.List(f.T.Context(), &list)).To(Succeed())
	m := mapping{}
	for _, c := range list.Items {
		if m[c.Name] = c.Parameters["infraStorageClassName"]; classes.IsDefault(&c) {
			m[c.Name] += "*"
		}
	}
	return m
}

func (f *fixture) awaitClasses(want mapping) {
	f.T.Helper()
	f.Eventually(f.tenantClasses).Should(Equal(want))
}
