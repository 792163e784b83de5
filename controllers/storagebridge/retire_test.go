package storagebridge_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
)

func retiring(words string) types.GomegaMatcher {
	return HaveField("Retiring", ConsistOf(HaveField("Message", ContainSubstring(words))))
}

// connectAs gives the cluster a credential with only these permissions.
func (f *fixture) connectAs(rules ...rbacv1.PolicyRule) {
	user := f.infra.User(f.T, rules...)
	ref := f.Credential(user.Name, user.Kubeconfig, f.Namespace)
	if f.infraCluster.UID == "" {
		f.infraCluster.Spec.InfraClusterSecretRef = ref
		return
	}
	f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Spec.InfraClusterSecretRef = ref })
}

func TestAClassThatLeftGoesAfterItsGracePeriodAndItsLastClaim(t *testing.T) {
	f := setup(t)
	old := class("a-old", remote)
	f.infra.Create(t, old, class("new", remote))
	f.create()
	f.awaitClasses(mapping{"a-old": "a-old*", "new": "new", "kubevirt": "a-old"})
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: f.tenant.Namespace(t), Name: "data"}}
	claim.Spec = corev1.PersistentVolumeClaimSpec{
		StorageClassName: &old.Name,
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}
	f.tenant.Create(t, claim)

	f.Delete(f.infra, old)
	f.Eventually(f.status).Should(retiring("grace period lasts"))
	f.awaitClasses(mapping{"a-old": "a-old", "new": "new*", "kubevirt": "new"})

	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.RemovalGracePeriodSeconds = new(int32(2)) })
	f.Eventually(f.status).Should(retiring(claim.Namespace + "/data"))

	f.Edit(f.tenant, claim, func() { claim.Finalizers = nil })
	f.Delete(f.tenant, claim)
	f.awaitClasses(mapping{"new": "new*", "kubevirt": "new"})
	f.Eventually(f.status).Should(HaveField("Retiring", BeEmpty()))
}

func TestTheGracePeriodSurvivesLostStatusAndEndsWhenTheClassReturns(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("a", remote), class("b", remote))
	f.create()
	f.await(propagated, infrav1.ReasonPropagated)
	before, err := f.tenantClass("b")()
	f.Expect(err).NotTo(HaveOccurred())

	f.Delete(f.infra, class("b", ""))
	f.Eventually(f.status).Should(retiring("grace period lasts"))
	f.Expect(f.tenantClass("b")()).To(HaveField("Annotations", HaveKeyWithValue(infrav1.ClassAnnotation, ContainSubstring("retired"))))
	wait := f.bridge.Status.Retiring
	f.Edit(f.Management, f.bridge, func() { f.bridge.Status = infrav1.StorageBridgeStatus{} })
	f.Eventually(f.status).Should(HaveField("Retiring", wait))

	f.infra.Create(t, class("b", remote))
	f.Eventually(f.tenantClass("b")).Should(And(HaveField("UID", before.UID), HaveField("Annotations", before.Annotations)))
}

func TestAFailedOrEmptyLookUpRemovesNothing(t *testing.T) {
	readClasses := rbacv1.PolicyRule{APIGroups: []string{"storage.k8s.io"}, Resources: []string{"storageclasses"}, Verbs: []string{"list", "watch"}}
	for words, spoil := range map[string]func(*fixture){
		"no StorageClass": func(f *fixture) { f.Delete(f.infra, class("san", "")) },
		"storageclasses":  func(f *fixture) { f.connectAs(testenv.CAPKRules...) },
		"storageprofiles": func(f *fixture) { f.connectAs(readClasses) },
		"does not exist": func(f *fixture) {
			f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: "gone"} })
		},
	} {
		t.Run(words, func(t *testing.T) {
			f := setup(t)
			f.infra.Create(t, class("san", unknown), sharedProfile("san"))
			f.bridge.Spec.RemovalGracePeriodSeconds = new(int32(0))
			f.create()
			f.await(propagated, infrav1.ReasonPropagated)
			want := mapping{"san": "san*", "kubevirt": "san"}

			spoil(f)
			f.await(propagated, infrav1.ReasonLookupFailed, words)
			f.Expect(f.tenantClasses()).To(Equal(want))

			f.Delete(f.tenant, class("san", ""))
			f.awaitClasses(want)

			// A move drops the status.
			f.Edit(f.Management, f.bridge, func() { f.bridge.Status = infrav1.StorageBridgeStatus{} })
			f.await(propagated, infrav1.ReasonLookupFailed, words)
			f.Expect(f.tenantClasses()).To(Equal(want))
		})
	}
}

func TestWithNothingToKeepTheDefaultIsAssumedUntilALookUpSucceeds(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("ceph", remote))
	f.connectAs(testenv.CAPKRules...)
	f.bridge.Spec.RemovalGracePeriodSeconds = new(int32(0))
	f.create()
	f.await(propagated, infrav1.ReasonFallback, "storageclasses")
	f.Expect(f.tenantClasses()).To(Equal(mapping{"replicated": "replicated*", "kubevirt": "replicated"}))

	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.DefaultClass = "guess" })
	f.awaitClasses(mapping{"replicated": "replicated", "guess": "guess*", "kubevirt": "guess"})

	f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Spec.InfraClusterSecretRef = nil })
	f.awaitClasses(mapping{"ceph": "ceph*", "kubevirt": "ceph"})
}
