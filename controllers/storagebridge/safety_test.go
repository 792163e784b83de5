package storagebridge_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/testenv"
)

// inTenantForNow creates objects that the next test must not meet.
func (f *fixture) inTenantForNow(objects ...client.Object) {
	f.tenant.Create(f.T, objects...)
	f.T.Cleanup(func() {
		for _, obj := range objects {
			f.Expect(client.IgnoreNotFound(f.tenant.Client.Delete(context.WithoutCancel(f.T.Context()), obj))).To(Succeed())
		}
	})
}

func TestANameThatMatchesNoClassIsReportedAndALostRetainIsNotReady(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("nfs", remote))
	f.bridge.Spec.Exclude, f.bridge.Spec.Rename = []infrav1.ClassPattern{"local-*"}, map[string]infrav1.ClassName{"nfs": "shared", "sfn": "other"}
	f.bridge.Spec.DefaultClass = "shared"
	f.create()
	f.await(infrav1.ClassRulesMatchedCondition, infrav1.ReasonNoSuchClass, "spec.rename has sfn", "spec.exclude has local-*")
	f.await(clusterv1.ReadyCondition, infrav1.ReasonRollingOut)
	f.Expect(f.policy()).To(HaveField("Exclude", f.bridge.Spec.Exclude))

	f.edit(func(spec *infrav1.StorageBridgeSpec) {
		spec.Exclude, spec.Rename, spec.DefaultClass = nil, nil, ""
		spec.Overrides = []infrav1.ClassOverride{{InfraClass: "nsf", ReclaimPolicy: corev1.PersistentVolumeReclaimRetain}}
	})
	f.await(clusterv1.ReadyCondition, infrav1.ReasonNoSuchClass, "spec.overrides has nsf", "Retain")
	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Overrides[0].InfraClass = "nfs" })
	f.await(infrav1.ClassRulesMatchedCondition, infrav1.ReasonMatched)
}

func TestAMissingNamespaceGuardIsReported(t *testing.T) {
	f := setup(t)
	f.create()
	f.await(infrav1.NamespaceGuardedCondition, infrav1.ReasonGuardMissing, "berth-kept-volumes is missing", f.Namespace)
	f.Expect(testenv.ApplyNamespaceGuard(t.Context(), f.infra.Client)).To(Succeed())
	f.await(infrav1.NamespaceGuardedCondition, infrav1.ReasonGuarded)

	f.Expect(f.infra.Client.DeleteAllOf(t.Context(), &admissionregistrationv1.ValidatingAdmissionPolicy{})).To(Succeed())
	f.await(infrav1.NamespaceGuardedCondition, infrav1.ReasonGuardMissing)
}

func TestAQuantityOutOfBoundsStallsOnlyItsBridge(t *testing.T) {
	f := setup(t)
	f.create()
	for field, spec := range map[string]string{
		"spec.driver.node.resources": `{"limits": null, "driver": {"node": {"resources": {"limits": {"memory": "1e-999999999"}}}}}`,
		"spec.limits":                `{"driver": null, "limits": {"classes": [{"infraClass": "a", "storage": "1e1.5"}]}}`,
	} {
		f.Expect(f.Management.Client.Patch(t.Context(), f.bridge, client.RawPatch(types.MergePatchType, []byte(`{"spec": `+spec+`}`)))).To(Succeed())
		f.await(infrav1.ControllerReadyCondition, infrav1.ReasonInvalidQuantity, field)
	}

	correction := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"driver": null, "limits": {"classes": [{"infraClass": "a", "storage": "1Gi"}]}}}`))
	f.Expect(f.Management.Client.Patch(t.Context(), f.bridge, correction)).To(Succeed())
	f.await(infrav1.ControllerReadyCondition, infrav1.ReasonRollingOut)
}

func TestACopyOfTheClusterIsRefusedUntilItDropsTheID(t *testing.T) {
	f := setup(t)
	f.create()
	f.await(infrav1.ControllerReadyCondition, infrav1.ReasonRollingOut)
	original := read(f, f.Management, f.cluster)
	id := original.Annotations[infrav1.ClusterID]

	cluster := &clusterv1.Cluster{ObjectMeta: f.Meta("copy"), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(infrav1.ClusterKind, "copy")}}
	infraCluster, bridge := &infrav1.KubevirtCluster{ObjectMeta: f.Meta("copy")}, &infrav1.StorageBridge{ObjectMeta: f.Meta("copy")}
	cluster.Annotations, bridge.Spec.ClusterName = maps.Clone(original.Annotations), "copy"
	infraCluster.Annotations = map[string]string{infrav1.ClusterID: id}
	f.Management.Create(t, infraCluster, cluster, bridge)
	f.Await(bridge, clusterv1.ReadyCondition, infrav1.ReasonDuplicateClusterID, infrav1.ClusterID)

	f.Edit(f.Management, cluster, func() { delete(cluster.Annotations, infrav1.ClusterIDSealAnnotation) })
	f.Consistently(controllertest.Read(f.Fixture, f.Management, bridge)).ShouldNot(HaveField("Annotations", HaveKey(infrav1.ClusterID)))

	f.Edit(f.Management, cluster, func() { delete(cluster.Annotations, infrav1.ClusterID) })
	f.Eventually(controllertest.Read(f.Fixture, f.Management, bridge)).Should(HaveField("Annotations", HaveKeyWithValue(infrav1.ClusterID, Not(Equal(id)))))
	f.Expect(read(f, f.Management, f.cluster)).To(HaveField("Annotations", HaveKeyWithValue(infrav1.ClusterID, id)))
}

func TestOnlyWhatIsReadOfATenantTakesMemoryAndTooMuchOfThatStallsItsBridge(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("ceph", remote))
	f.create()
	f.await(infrav1.NodePluginReadyCondition, infrav1.ReasonRollingOut)
	bulky := func(kind client.Object) (objects []client.Object) {
		for i := range 140 {
			obj := kind.DeepCopyObject().(client.Object)
			obj.SetName(fmt.Sprint("bulky-", i))
			obj.SetAnnotations(map[string]string{"bulk": strings.Repeat("x", 250<<10)})
			objects = append(objects, obj)
		}
		return objects
	}

	f.inTenantForNow(bulky(&corev1.ServiceAccount{ObjectMeta: inTenant("")})...)
	f.infra.Create(t, class("more", remote))
	f.Eventually(f.tenantClasses).Should(HaveKey("more"))
	f.await(infrav1.CredentialsReadyCondition, infrav1.ReasonIssued)

	own := bulky(class("", unknown))
	f.tenant.Create(t, own...)
	f.await(clusterv1.ReadyCondition, infrav1.ReasonTenantTooLarge, "32 MiB", "StorageClass")
	f.Delete(f.tenant, own...)
	f.await(infrav1.ClassesPropagatedCondition, infrav1.ReasonPropagated)
	f.Delete(f.tenant, class("more", ""))
	f.Eventually(f.tenantClasses).Should(HaveKey("more"), "the watch wakes the bridge again")
}

// mutate has the tenant's admission patch every object of a resource that is written, and returns how many were.
func (f *fixture) mutate(group, resource string, patch func(count int64) string) (stop func(), count *atomic.Int64) {
	count = &atomic.Int64{}
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		response := admission.Allowed("")
		response.Patch, response.PatchType = []byte(patch(count.Add(1))), new(admissionv1.PatchTypeJSONPatch)
		return response
	})})
	f.T.Cleanup(server.Close)
	configuration := &admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}
	configuration.Webhooks = []admissionregistrationv1.MutatingWebhook{{
		Name: "tenant.example.com", AdmissionReviewVersions: []string{"v1"},
		SideEffects: new(admissionregistrationv1.SideEffectClassNone), FailurePolicy: new(admissionregistrationv1.Ignore),
		ClientConfig: admissionregistrationv1.WebhookClientConfig{
			URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		},
		Rules: []admissionregistrationv1.RuleWithOperations{{
			Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create, admissionregistrationv1.Update},
			Rule:       admissionregistrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}},
	}}
	f.inTenantForNow(configuration)
	return server.Close, count
}

func TestAClassThatTheTenantAltersIsReportedAndNotWrittenAgain(t *testing.T) {
	f := setup(t)
	stop, writes := f.mutate(storagev1.GroupName, "storageclasses", func(int64) string { return `[{"op": "add", "path": "/reclaimPolicy", "value": "Retain"}]` })
	f.Eventually(func() (*storagev1.StorageClass, error) {
		probe := class("probe", unknown)
		return probe, f.tenant.Client.Create(t.Context(), probe, client.DryRunAll)
	}).Should(HaveField("ReclaimPolicy", HaveValue(Equal(corev1.PersistentVolumeReclaimRetain))))
	before := writes.Load()
	f.infra.Create(t, class("ceph", remote))
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonTenantInterferes, "mutating webhook", "reclaim policy", "StorageClass ceph")
	f.Consistently(writes.Load).Should(BeNumerically("<=", before+4), "the class and its alias, and each once more past a stale cache")

	stop()
	f.Delete(f.tenant, class("ceph", ""), class("kubevirt", ""))
	f.await(infrav1.ClassesPropagatedCondition, infrav1.ReasonPropagated)
}

func TestAFightOverAnyOtherObjectOfTheTenantIsReportedAndStopped(t *testing.T) {
	f := setup(t)
	_, writes := f.mutate(storagev1.GroupName, "csidrivers", func(count int64) string {
		return fmt.Sprintf(`[{"op": "add", "path": "/metadata/labels", "value": {"stamp": "%d"}}]`, count)
	})
	f.Eventually(func() (*storagev1.CSIDriver, error) {
		probe := &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
		return probe, f.tenant.Client.Create(t.Context(), probe, client.DryRunAll)
	}).Should(HaveField("Labels", HaveKey("stamp")))
	f.create()
	f.await(infrav1.NodePluginReadyCondition, infrav1.ReasonTenantInterferes, "CSIDriver "+infrav1.CSIDriverName)
	f.Consistently(writes.Load).Should(BeNumerically("<=", writes.Load()+2))
}
