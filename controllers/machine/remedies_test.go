package machine_test

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/testenv"
)

func (f *fixture) template(spec string) {
	f.machine.Spec.VirtualMachineTemplate.Spec.Raw = []byte(spec)
}

// respec changes the machine's spec.
func respec(change func(*fixture)) func(*fixture) {
	return func(f *fixture) { f.Edit(f.Management, f.machine, func() { change(f) }) }
}

func withTemplate(spec string) func(*fixture) { return func(f *fixture) { f.template(spec) } }

func withVolume(source string) func(*fixture) {
	return withTemplate(`{"template": {"spec": {"volumes": [{"name": "v", ` + source + `}]}}}`)
}

func withStaticAddress(nic string) func(*fixture) {
	return func(f *fixture) {
		f.template(twoNetworks)
		f.machine.Spec.Network.Static = []infrav1.StaticInterface{{Interface: nic, Pools: []ipamv1.IPPoolReference{pool("v4")}}}
	}
}

func (f *fixture) addressClaim() *ipamv1.IPAddressClaim {
	return &ipamv1.IPAddressClaim{ObjectMeta: f.Meta(f.machine.Name + "-0-0"), Spec: ipamv1.IPAddressClaimSpec{PoolRef: pool("v4")}}
}

func TestAMachineGetsItsVMByTheRemedyThatItIsGiven(t *testing.T) {
	const preferring = `{"preference": {"kind": "VirtualMachinePreference", "name": "late"}, "template": {},
		"dataVolumeTemplates": [{"metadata": {"name": "v"}, "spec": {"storage": {}}}]}`
	for remedy, row := range map[string]struct {
		reason        string
		provoke, mend func(*fixture)
	}{
		"move it to the bootstrap config": {
			infrav1.ReasonVMCreateFailed, withVolume(`"cloudInitNoCloud": {"userData": "#cloud-config"}`), respec(withVolume(`"cloudInitNoCloud": {}`)),
		},
		"remove spec.template.spec.hostname": {
			infrav1.ReasonVMCreateFailed, withTemplate(`{"template": {"spec": {"hostname": "node"}}}`), respec(withTemplate(`{"template": {"spec": {}}}`)),
		},
		"remove metadata.namespace from the template": {
			infrav1.ReasonNamespaceRefused,
			func(f *fixture) { f.machine.Spec.VirtualMachineTemplate.ObjectMeta.Namespace = metav1.NamespaceDefault },
			respec(func(f *fixture) { f.machine.Spec.VirtualMachineTemplate.ObjectMeta.Namespace = "" }),
		},
		"needs the key value": {
			infrav1.ReasonWaitingForBootstrapData,
			func(f *fixture) { f.bootstrap.Data = nil },
			func(f *fixture) {
				f.Edit(f.Management, f.bootstrap, func() { f.bootstrap.Data = map[string][]byte{"value": userdata} })
			},
		},
		"remove it from network.static": {
			infrav1.ReasonInvalidNetwork, withStaticAddress("default"), respec(func(f *fixture) { f.machine.Spec.Network.Static = nil }),
		},
		"have the owner remove it": {
			infrav1.ReasonNameTaken,
			func(f *fixture) {
				withStaticAddress("lan")(f)
				f.Management.Create(f.T, f.addressClaim())
			},
			func(f *fixture) {
				f.Delete(f.Management, f.addressClaim())
				f.allocate(f.addressClaim(), "192.0.2.7", 24)
			},
		},
		"create it or add a template for it": {
			topology.ReasonClaimNotFound, withVolume(`"dataVolume": {"name": "late"}`),
			func(f *fixture) { f.infra.Create(f.T, &cdiv1.DataVolume{ObjectMeta: f.Meta("late")}) },
		},
		"PersistentVolumeClaim late does not exist; create it or name another": {
			topology.ReasonClaimNotFound, withVolume(`"persistentVolumeClaim": {"claimName": "late"}`),
			respec(func(f *fixture) {
				withVolume(`"persistentVolumeClaim": {"claimName": "` + f.BoundClaim(f.infra, f.Namespace, "", corev1.ReadWriteOnce, "") + `"}`)(f)
			}),
		},
		"which may choose its class, does not exist; create it": {
			topology.ReasonPreferenceNotFound, withTemplate(preferring),
			func(f *fixture) {
				f.infra.Create(f.T, &instancetypev1.VirtualMachinePreference{ObjectMeta: f.Meta("late")})
			},
		},
		"one that binds on WaitForFirstConsumer": {
			topology.ReasonImmediateBinding,
			func(f *fixture) {
				class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: f.Unique("immediate")}, Provisioner: "ebs.csi.aws.com"}
				f.infra.Create(f.T, class)
				f.disks(class.Name)
				f.owner.Spec.FailureDomain = "a"
			},
			respec(func(f *fixture) { f.disks(f.Class(f.infra, "late")) }),
		},
	} {
		t.Run(remedy, func(t *testing.T) {
			f := setup(t)
			row.provoke(f)
			f.create()
			f.await(clusterv1.ReadyCondition, row.reason, remedy)
			row.mend(f)
			f.awaitVM()
		})
	}
}

func TestAControlPlaneMachineGetsItsVMOnceAHostOfItsZoneIsUncordoned(t *testing.T) {
	f := setup(t)
	zone := f.Unique("cordoned")
	f.Hosts(f.infra, zone)
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "host-" + zone}}
	f.Edit(f.infra, host, func() { host.Spec.Unschedulable = true })
	f.createInControlPlane(zone, "b")
	f.await(clusterv1.ReadyCondition, infrav1.ReasonUnschedulable, "uncordon one")
	f.Edit(f.infra, host, func() { host.Spec.Unschedulable = false })
	f.awaitVM()
}

func TestAMachineFollowsItsClusterToANewAddressOnceThePinsAreRemoved(t *testing.T) {
	f := setup(t)
	user := f.Infra.User(t, testenv.CAPKRules...)
	f.useExternalInfra(user.Kubeconfig)
	f.create()
	f.boot()
	f.editCredential("kubeconfig", testenv.NewProxy(t, user.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }).Kubeconfig)
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonInfraChanged, "remove the annotation "+infrav1.InfraAnnotation)
	f.Edit(f.Management, f.machine, func() { delete(f.machine.Annotations, infrav1.InfraAnnotation) })
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonInfraChanged, "Cluster c", "remove the annotation "+infrav1.InfraAnnotation)
	f.Edit(f.Management, f.cluster, func() { delete(f.cluster.Annotations, infrav1.InfraAnnotation) })
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonConnected)
	f.Expect(controllertest.Read(f.Fixture, f.infra, f.vm.DeepCopy())()).To(HaveField("UID", f.vm.UID))
}

func TestAMachineWithAStaticAddressGetsItsVMOnceItsOwnNetworkDataIsRemoved(t *testing.T) {
	f := setup(t)
	withStaticAddress("lan")(f)
	f.template(strings.Replace(twoNetworks, `"networks"`, `"volumes": [{"name": "v", "cloudInitNoCloud": {"networkData": "version: 2"}}], "networks"`, 1))
	f.create()
	f.allocate(f.addressClaim(), "192.0.2.7", 24)
	f.await(clusterv1.ReadyCondition, infrav1.ReasonInvalidNetwork, "network data of its own; remove that")
	respec(withTemplate(twoNetworks))(f)
	f.awaitVM()
}

func TestANameIsFreeOnceItsOwnerHasRemovedWhatHadIt(t *testing.T) {
	for kind, foreign := range map[string]func(*fixture) client.Object{
		"VM":     func(f *fixture) client.Object { return f.vmi.DeepCopy() },
		"Secret": func(f *fixture) client.Object { return f.secret.DeepCopy() },
		"DataVolume": func(f *fixture) client.Object {
			return &cdiv1.DataVolume{ObjectMeta: f.Meta(f.machine.Name + "-disk0")}
		},
	} {
		t.Run(kind, func(t *testing.T) {
			f := setup(t)
			f.disks(f.Class(f.infra, "any"))
			f.infra.Create(t, foreign(f))
			f.create()
			f.await(clusterv1.ReadyCondition, infrav1.ReasonNameTaken, kind+" ", "remove")
			f.Delete(f.infra, foreign(f))
			f.awaitVM()
		})
	}
}

func TestAMachineWhoseNameIsRefusedHasASuccessorWithAnother(t *testing.T) {
	f := setup(t)
	f.create()
	f.Await(f.addSibling("shop.eu"), clusterv1.ReadyCondition, infrav1.ReasonVMCreateFailed, "a name without one")
	f.Await(f.addSibling(strings.Repeat("long", 16)), clusterv1.ReadyCondition, infrav1.ReasonVMCreateFailed, "choose another")
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.addSibling("shop-eu"))).Should(HaveField("Spec.ProviderID", Not(BeEmpty())))
}
