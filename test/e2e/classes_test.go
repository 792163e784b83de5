package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// classesOf is for Eventually: it returns a function that reads a tenant's classes, by name.
func classesOf(cluster *lab.Cluster) func(context.Context) (map[string]*storagev1.StorageClass, error) {
	return func(ctx context.Context) (map[string]*storagev1.StorageClass, error) {
		tenant, err := cluster.Tenant(ctx)
		if err != nil {
			return nil, err
		}
		list, classes := &storagev1.StorageClassList{}, map[string]*storagev1.StorageClass{}
		err = tenant.Client.List(ctx, list)
		for _, class := range list.Items {
			classes[class.Name] = &class
		}
		return classes, err
	}
}

func beDefault() types.GomegaMatcher {
	return HaveField("Annotations", HaveKeyWithValue(storage.DefaultClassAnnotation, "true"))
}

func mapTo(infraClass string) types.GomegaMatcher {
	return And(HaveField("Provisioner", infrav1.CSIDriverName), HaveField("Parameters", HaveKeyWithValue("infraStorageClassName", infraClass)))
}

func haveOnlyDefault(name string) types.GomegaMatcher {
	return And(HaveKeyWithValue(name, beDefault()), Not(ContainElement(And(beDefault(), HaveField("Name", Not(Equal(name)))))))
}

func allowZones(zones ...string) types.GomegaMatcher {
	return HaveField("AllowedTopologies", HaveEach(HaveField("MatchLabelExpressions",
		ContainElement(corev1.TopologySelectorLabelRequirement{Key: zoneKey, Values: zones}))))
}

var _ = Describe("A tenant's classes", Label("classes"), Ordered, ContinueOnFailure, func() {
	const late, immediate = storagev1.VolumeBindingWaitForFirstConsumer, storagev1.VolumeBindingImmediate
	// The operator leaves the first bridge alone, and configures the second.
	var plain, tuned *lab.Cluster

	configure := func(ctx context.Context, spec infrav1.StorageBridgeSpec) {
		GinkgoHelper()
		spec.ClusterName = tuned.Name
		edit(ctx, management, must(tuned.Bridge(ctx)), func(bridge *infrav1.StorageBridge) { bridge.Spec = spec })
	}

	BeforeAll(func(ctx context.Context) {
		plain = hostedCluster(ctx, lab.ClusterSpec{Name: "first", Namespace: "classes"})
		tuned = hostedCluster(ctx, lab.ClusterSpec{Name: "second", Namespace: "classes"})
	})

	It("mirror the infra classes that can follow a VM, with one default and its alias", func(ctx context.Context) {
		Eventually(ctx, classesOf(plain)).Should(And(
			haveOnlyDefault(storage.Replicated),
			HaveKeyWithValue("kubevirt", mapTo(storage.Replicated)),
			HaveKeyWithValue(storage.Replicated, And(
				mapTo(storage.Replicated),
				HaveField("Parameters", HaveKeyWithValue("bus", "scsi")),
				HaveField("AllowVolumeExpansion", HaveValue(BeTrue())),
				HaveField("ReclaimPolicy", HaveValue(Equal(corev1.PersistentVolumeReclaimDelete))),
				HaveField("AllowedTopologies", BeEmpty()),
			)),
			HaveKeyWithValue(storage.ZoneA, And(allowZones(hosts.ZoneA), HaveField("VolumeBindingMode", HaveValue(Equal(late))))),
			HaveKeyWithValue(storage.MultiZone, And(allowZones(hosts.ZoneA, hosts.ZoneB), HaveField("VolumeBindingMode", HaveValue(Equal(late))))),
			HaveKeyWithValue(storage.MultiZoneImmediate, HaveField("VolumeBindingMode", HaveValue(Equal(immediate)))),
			Not(HaveKey(storage.NodeLocal)),
		))
	})

	It("are explained in the status, with those withheld and those that block migration", func(ctx context.Context) {
		Eventually(ctx, plain.Bridge).Should(And(
			HaveField("Status.Withheld", ConsistOf(And(HaveField("InfraClass", storage.NodeLocal), HaveField("Reason", "NodeLocal")))),
			HaveField("Status.Classes", ContainElements(
				And(HaveField("Name", storage.Replicated), HaveField("Reach", infrav1.ReachAnywhere), HaveField("BlocksMigration", false)),
				And(HaveField("Name", storage.SingleWriter), HaveField("Reach", infrav1.ReachAnywhere), HaveField("BlocksMigration", true)),
				And(HaveField("Name", storage.ZoneA), HaveField("Reach", infrav1.ReachZonal)),
			)),
		))
	})

	It("come back when the tenant deletes one", func(ctx context.Context) {
		Eventually(ctx, classesOf(plain)).Should(HaveKey(storage.ZoneB))
		class := must(classesOf(plain)(ctx))[storage.ZoneB]

		Expect(must(plain.Tenant(ctx)).Client.Delete(ctx, class)).To(Succeed())

		Eventually(ctx, classesOf(plain)).Should(HaveKeyWithValue(class.Name, And(mapTo(class.Name), HaveField("UID", Not(Equal(class.UID))))))
	})

	It("gain a new infra class in every tenant, and lose it after the grace period and its last claim", func(ctx context.Context) {
		configure(ctx, infrav1.StorageBridgeSpec{RemovalGracePeriodSeconds: new(int32(0))})
		class := storage.CephClass("passing", late, hosts.ZoneC)
		create(ctx, management, class)
		for _, cluster := range []*lab.Cluster{plain, tuned} {
			Eventually(ctx, classesOf(cluster)).Should(HaveKeyWithValue(class.Name, allowZones(hosts.ZoneC)))
		}
		tenant := must(tuned.Tenant(ctx)).Client
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data"}}
		claim.Spec.StorageClassName, claim.Spec.AccessModes = &class.Name, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
		create(ctx, tenant, claim)

		Expect(management.Delete(ctx, class)).To(Succeed())
		for _, cluster := range []*lab.Cluster{plain, tuned} {
			Eventually(ctx, cluster.Bridge).Should(HaveField("Status.Retiring", ContainElement(HaveField("Name", class.Name))))
			Expect(classesOf(cluster)(ctx)).To(HaveKey(class.Name))
		}

		Expect(tenant.Delete(ctx, claim)).To(Succeed())
		Eventually(ctx, classesOf(tuned)).ShouldNot(HaveKey(class.Name))
		Expect(classesOf(plain)(ctx)).To(HaveKey(class.Name), "its grace period is not over")
	})

	It("follow the operator's choices, also in fields that cannot be edited", func(ctx context.Context) {
		configure(ctx, infrav1.StorageBridgeSpec{
			DefaultClass:              "shared",
			Rename:                    map[string]infrav1.ClassName{storage.SharedFilesystem: "shared"},
			Exclude:                   []infrav1.ClassPattern{"ceph-zone-*"},
			RemovalGracePeriodSeconds: new(int32(0)),
			Overrides: []infrav1.ClassOverride{
				{InfraClass: storage.Replicated, ReclaimPolicy: corev1.PersistentVolumeReclaimRetain, Bus: infrav1.BusVirtio},
				{InfraClass: storage.NodeLocal, Reach: infrav1.ReachAnywhere},
			},
		})

		Eventually(ctx, classesOf(tuned)).Should(And(
			haveOnlyDefault("shared"),
			HaveKeyWithValue("shared", mapTo(storage.SharedFilesystem)),
			HaveKeyWithValue("kubevirt", mapTo(storage.SharedFilesystem)),
			HaveKeyWithValue(storage.Replicated, And(
				HaveField("ReclaimPolicy", HaveValue(Equal(corev1.PersistentVolumeReclaimRetain))),
				HaveField("Parameters", HaveKeyWithValue("bus", "virtio")),
			)),
			HaveKey(storage.NodeLocal),
			Not(HaveKey(HavePrefix("ceph-zone-"))),
		))
		Expect(classesOf(plain)(ctx)).To(And(haveOnlyDefault(storage.Replicated), HaveKey(storage.ZoneA)))
	})

	It("give way to the tenant's own class and its own default", func(ctx context.Context) {
		tenant := must(plain.Tenant(ctx)).Client
		own := &storagev1.StorageClass{
			ObjectMeta:  metav1.ObjectMeta{Name: "fast", Annotations: map[string]string{storage.DefaultClassAnnotation: "true"}},
			Provisioner: "example.com/tenant",
		}
		create(ctx, tenant, own)
		create(ctx, management, storage.CephClass(own.Name, late, hosts.ZoneA))

		Eventually(ctx, plain.Bridge).Should(HaveField("Status.Withheld", ContainElement(And(
			HaveField("InfraClass", own.Name), HaveField("Reason", "NameTaken")))))
		Eventually(ctx, classesOf(plain)).Should(And(
			haveOnlyDefault(own.Name), HaveKeyWithValue(own.Name, HaveField("ResourceVersion", own.ResourceVersion))))
	})
})
