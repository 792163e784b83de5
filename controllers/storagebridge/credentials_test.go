package storagebridge_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/accounts"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/testenv"
)

const credentials = infrav1.CredentialsReadyCondition

var beForbidden = Satisfy(apierrors.IsForbidden)

func (f *fixture) secret(side deploy.Side) *corev1.Secret {
	return read(f, f.Management, &corev1.Secret{ObjectMeta: f.Meta("c-berth-csi-" + string(side))})
}

func (f *fixture) token(side deploy.Side) string { return string(f.secret(side).Data[deploy.TokenKey]) }

func (f *fixture) infraAccount() string {
	return deploy.Driver{Bridge: f.bridge, ClusterID: f.bridge.Annotations[infrav1.ClusterID]}.InfraAccountName()
}

// listAs lists as the controller would, from the files that kubelet makes of its Secret.
func (f *fixture) listAs(side deploy.Side, list client.ObjectList, namespace string) func() error {
	return func() error {
		dir := f.T.TempDir()
		for name, content := range f.secret(side).Data {
			f.Expect(os.WriteFile(filepath.Join(dir, name), content, 0o600)).To(Succeed())
		}
		config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dir, deploy.KubeconfigKey))
		f.Expect(err).NotTo(HaveOccurred())
		c, err := client.New(config, client.Options{Scheme: scheme.Scheme})
		f.Expect(err).NotTo(HaveOccurred())
		return c.List(f.T.Context(), list, client.InNamespace(namespace))
	}
}

func TestTheControllerGetsLimitedAccountsOnBothSides(t *testing.T) {
	f := setup(t)
	f.create()
	f.await(credentials, infrav1.ReasonIssued)

	f.Eventually(f.listAs(deploy.Tenant, &corev1.PersistentVolumeList{}, "")).Should(Succeed())
	f.Expect(f.listAs(deploy.Tenant, &corev1.SecretList{}, deploy.TenantNamespace)()).To(beForbidden)
	f.Eventually(f.listAs(deploy.Infra, &cdiv1.DataVolumeList{}, f.Namespace)).Should(Succeed())
	f.Eventually(f.listAs(deploy.Infra, &storagev1.StorageClassList{}, "")).Should(Succeed())
	f.Expect(f.listAs(deploy.Infra, &cdiv1.DataVolumeList{}, "default")()).To(beForbidden)
	f.Expect(f.listAs(deploy.Infra, &corev1.SecretList{}, f.Namespace)()).To(beForbidden)
}

func TestATokenIsRenewedWhenItIsDueOrItsAccountIsReplaced(t *testing.T) {
	f := setup(t)
	f.createReady()
	generation := f.deployment().Generation
	for _, side := range []deploy.Side{deploy.Tenant, deploy.Infra} {
		secret, token := f.secret(side), f.token(side)
		issued, err := record.ReadToken(secret)
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(issued.Renew.Time).To(BeTemporally("~", time.Now().Add(84*time.Hour), time.Hour))

		issued.Renew = metav1.NewTime(time.Now().Add(time.Second))
		f.Edit(f.Management, secret, func() { issued.Write(secret) })
		f.Eventually(func() string { return f.token(side) }).ShouldNot(Equal(token))
	}
	f.Expect(f.deployment().Generation).To(Equal(generation), "a renewal needs no restart")

	token := f.token(deploy.Tenant)
	f.Delete(f.tenant, &corev1.ServiceAccount{ObjectMeta: inTenant(deploy.ControllerName)})
	f.Eventually(func() string { return f.token(deploy.Tenant) }).ShouldNot(Equal(token))
	f.Eventually(f.listAs(deploy.Tenant, &corev1.NodeList{}, "")).Should(Succeed())
}

func TestAnExternalClusterGetsAnAccountThatGoesWithTheBridge(t *testing.T) {
	f := setup(t)
	f.connectAs(slices.Concat(accounts.Rules(), controller.InfraRules())...)
	f.bridge.Spec.InfraNamespace = f.infra.Namespace(t)
	f.create()
	f.await(credentials, infrav1.ReasonIssued, "get persistentvolumes")
	f.Eventually(f.listAs(deploy.Infra, &cdiv1.DataVolumeList{}, f.bridge.Spec.InfraNamespace)).Should(Succeed())
	f.Expect(f.controllerArgs()).To(ContainElement("--infra-cluster-namespace=" + f.bridge.Spec.InfraNamespace))

	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: f.bridge.Spec.InfraNamespace, Name: f.infraAccount()}}
	f.Expect(f.Exists(f.infra, account)).To(BeTrue())
	f.Delete(f.Management, f.infraCluster, f.cluster, f.bridge)
	f.AwaitGone(f.Management, f.bridge)
	f.Expect(f.Exists(f.infra, account)).To(BeFalse())
}

func TestTheDriverDoesNotFollowACredentialOrANamespaceToOtherVolumes(t *testing.T) {
	f := setup(t)
	f.connectAs(slices.Concat(accounts.Rules(), controller.InfraRules())...)
	f.create()
	f.await(credentials, infrav1.ReasonIssued)
	secret, args := &corev1.Secret{ObjectMeta: f.Meta(f.infraCluster.Spec.InfraClusterSecretRef.Name)}, f.controllerArgs()
	f.Expect(f.bridge.Annotations).To(HaveKeyWithValue(infrav1.CredentialAnnotation, secret.Name))

	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.InfraNamespace = "another" })
	f.await(credentials, infrav1.ReasonInfraChanged, "infra namespace")
	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.InfraNamespace = "" })
	f.Edit(f.Management, secret, func() { secret.Data["kubeconfig"] = f.tenant.Kubeconfig })
	f.await(credentials, infrav1.ReasonInfraChanged, "reaches another")
	f.Expect(f.controllerArgs()).To(Equal(args))
}

func TestABridgeGoesAlthoughItsCredentialWentFirst(t *testing.T) {
	f := setup(t)
	f.connectAs(slices.Concat(accounts.Rules(), controller.InfraRules())...)
	f.create()
	f.await(credentials, infrav1.ReasonIssued)
	f.Delete(f.Management, &corev1.Secret{ObjectMeta: f.Meta(f.infraCluster.Spec.InfraClusterSecretRef.Name)})
	f.await(credentials, infrav1.ReasonCredentialMissing)
	f.Delete(f.Management, f.bridge)
	f.AwaitGone(f.Management, f.bridge)
}

func TestDeletingTheBridgeLeavesTheTenantItsClassesAndNodePlugin(t *testing.T) {
	f := setup(t)
	f.createReady()
	binding := read(f, f.infra, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: f.infraAccount()}})
	f.Expect(f.deployment().OwnerReferences).To(ConsistOf(HaveField("UID", f.bridge.UID)))

	f.Delete(f.Management, f.bridge)
	f.AwaitGone(f.Management, f.bridge)
	f.Expect(f.Exists(f.infra, binding)).To(BeFalse())
	f.Expect(f.tenantClasses()).To(HaveKey("ceph"))
	f.Expect(f.Exists(f.tenant, &appsv1.DaemonSet{ObjectMeta: inTenant(deploy.NodeName)})).To(BeTrue())
}

func TestASuppliedCredentialIsMountedAndItsMissingVerbsAreNamed(t *testing.T) {
	f := setup(t)
	f.connectAs(testenv.CAPKRules...)
	f.create()
	f.await(credentials, infrav1.ReasonPermissionDenied, "create serviceaccounts/token", "spec.infraClusterSecretRef")
	f.await(controllerReady, infrav1.ReasonWaitingForCredentials)

	supply := func(rules []rbacv1.PolicyRule) string {
		user := f.infra.User(t, rules...)
		ref := f.Credential(user.Name, user.Kubeconfig, f.Namespace)
		f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.InfraClusterSecretRef = ref })
		return ref.Name
	}
	supply(slices.DeleteFunc(controller.InfraRules(), func(r rbacv1.PolicyRule) bool { return strings.HasPrefix(r.APIGroups[0], "subresources.") }))
	f.await(credentials, infrav1.ReasonPermissionDenied, ": update virtualmachines/addvolume.subresources.kubevirt.io")

	name := supply(slices.Concat(controller.InfraRules(), controller.InfraClusterRules()))
	f.await(credentials, infrav1.ReasonSupplied)
	f.Expect(f.deployment().Spec.Template.Spec.Volumes).To(ContainElement(HaveField("Secret", And(Not(BeNil()), HaveField("SecretName", name)))))
	f.Expect(f.Exists(f.Management, &corev1.Secret{ObjectMeta: f.Meta("c-berth-csi-infra")})).To(BeFalse())
}

func TestTheOperatorsCredentialServesClassesButNeverReachesATeamsNamespace(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("ceph", remote))
	f.Management.Create(t, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "berth-system", Name: f.Namespace, Annotations: map[string]string{infrav1.SharedWithAnnotation: f.Namespace}},
		Data:       map[string][]byte{"kubeconfig": f.infra.Kubeconfig},
	})
	f.infraCluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Namespace: "berth-system", Name: f.Namespace}
	f.create()
	f.await(credentials, infrav1.ReasonCredentialRefused, "is not copied")
	f.Expect(f.tenantClasses()).To(HaveKey("ceph"))

	var secrets corev1.SecretList
	f.Expect(f.Management.Client.List(t.Context(), &secrets, client.InNamespace(f.Namespace))).To(Succeed())
	f.Expect(secrets.Items).To(ConsistOf(HaveField("Name", "c-kubeconfig"), HaveField("Name", "c-berth-csi-tenant")))

	own := f.Credential("own", f.infra.Kubeconfig, f.Namespace)
	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.InfraClusterSecretRef = own })
	f.await(credentials, infrav1.ReasonSupplied)
}

func TestAnAccountIsNotTakenForRemovedBecauseAnotherClusterLacksIt(t *testing.T) {
	f := setup(t)
	f.connectAs(slices.Concat(accounts.Rules(), controller.InfraRules())...)
	f.create()
	f.await(credentials, infrav1.ReasonIssued)
	secret := &corev1.Secret{ObjectMeta: f.Meta(f.infraCluster.Spec.InfraClusterSecretRef.Name)}
	f.Edit(f.Management, secret, func() { secret.Data["kubeconfig"] = f.tenant.Kubeconfig })
	f.await(credentials, infrav1.ReasonInfraChanged)
	f.Delete(f.Management, f.bridge)
	f.AwaitGone(f.Management, f.bridge)
	f.Eventually(f.Events).Should(ContainElement(And(HaveField("Reason", "AccountLeft"), HaveField("Note", ContainSubstring("reaches another")))))
}

func TestAWorkerInAnotherInfraClusterIsFoundThoughItsNamespaceHasTheSameName(t *testing.T) {
	f := setup(t)
	worker := func(name string, infra record.Infra) *infrav1.KubevirtMachine {
		machine := &infrav1.KubevirtMachine{ObjectMeta: f.Meta(name), Spec: controllertest.MachineSpec()}
		machine.Labels, machine.Annotations = map[string]string{clusterv1.ClusterNameLabel: "c"}, map[string]string{infrav1.InfraNamespaceAnnotation: f.Namespace}
		infra.Write(machine)
		return machine
	}
	f.Management.Create(t, worker("far", record.Infra{UID: "another", Server: "https://far.example"}))
	f.create()
	f.await(credentials, infrav1.ReasonDifferentInfra, "machine far", "https://far.example")
	f.Expect(f.bridge.Annotations).NotTo(HaveKey(infrav1.InfraAnnotation), "it can still be corrected")

	system := read(f, f.infra, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	f.Management.Create(t, worker("near", record.Infra{UID: string(system.UID)}))
	f.await(credentials, infrav1.ReasonIssued)
	f.await(infrav1.NodePluginReadyCondition, infrav1.ReasonDifferentInfra, "machine far")

	f.Delete(f.Management, worker("far", record.Infra{}))
	f.await(infrav1.NodePluginReadyCondition, infrav1.ReasonRollingOut)
}

func TestABridgeWithoutVolumesMovesToTheNamespaceOfItsNodes(t *testing.T) {
	f := setup(t)
	f.infraCluster.Spec.InfraClusterSecretRef = f.Credential("admin", f.infra.Kubeconfig, f.Namespace)
	there, stray := f.infra.Namespace(t), node("stray")
	record.Node{VM: there + "/stray"}.Write(stray)
	f.tenant.Create(t, stray)
	f.create()
	f.await(pluginReady, infrav1.ReasonNamespaceMismatch, "only if the tenant has no volumes, set spec.infraNamespace")
	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.InfraNamespace = there })
	f.await(credentials, infrav1.ReasonInfraChanged, "only if it has no VM, Service or volume in "+f.Namespace, infrav1.InfraNamespaceAnnotation)
	f.Edit(f.Management, f.bridge, func() { delete(f.bridge.Annotations, infrav1.InfraNamespaceAnnotation) })
	f.await(pluginReady, infrav1.ReasonRollingOut)
	f.Eventually(f.controllerArgs).Should(ContainElement("--infra-cluster-namespace=" + there))
}
