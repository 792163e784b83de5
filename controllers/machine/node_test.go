package machine_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/internal/testenv"
)

var (
	uninitialized = corev1.Taint{Key: network.UninitializedTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule}
	dedicated     = corev1.Taint{Key: "example.com/dedicated", Effect: corev1.TaintEffectNoSchedule}
)

func nic(ips ...string) kubevirtv1.VirtualMachineInstanceNetworkInterface {
	return kubevirtv1.VirtualMachineInstanceNetworkInterface{Name: "default", IPs: ips}
}

func (f *fixture) report(ips ...string) {
	f.Edit(f.infra, f.vmi, func() { f.vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{nic(ips...)} })
}

func (f *fixture) internalIPs() (ips []string, _ error) {
	node, err := controllertest.Read(f.Fixture, f.Tenant, &corev1.Node{ObjectMeta: f.node.ObjectMeta})()
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			ips = append(ips, address.Address)
		}
	}
	return ips, err
}

func TestTheNodeOfAnExternalCloudProviderIsInitializedAndKeepsItsAddresses(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot(nic())
	f.node.Spec.Taints = []corev1.Taint{dedicated, uninitialized}
	f.Tenant.Create(t, f.node)
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonWaitingForAddress, "guest agent")
	f.Expect(controllertest.Read(f.Fixture, f.Tenant, f.node)()).To(HaveField("Spec.Taints", ContainElement(uninitialized)))

	f.report("10.0.0.5", "fd00::5", "fe80::1")
	f.Eventually(controllertest.Read(f.Fixture, f.Tenant, f.node)).ShouldNot(HaveField("Spec.Taints", ContainElement(uninitialized)))
	f.Expect(f.node.Spec.Taints).To(ContainElement(dedicated))
	f.Expect(f.node.Status.Addresses).To(ContainElement(corev1.NodeAddress{Type: corev1.NodeHostName, Address: f.node.Name}))
	f.Expect(f.internalIPs()).To(Equal([]string{"10.0.0.5", "fd00::5"}))
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonNodeJoined)

	f.report()
	f.Consistently(f.internalIPs).Should(HaveLen(2))
	f.report("10.0.0.6")
	f.Eventually(f.internalIPs).Should(Equal([]string{"10.0.0.6"}))
	f.Edit(f.Tenant, f.node, func() { f.node.Status.Addresses = nil })
	f.Eventually(f.internalIPs).Should(Equal([]string{"10.0.0.6"}))
}

func TestTheKubeletsChoiceOfAnAddressIsHonoured(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot(nic("10.0.0.5", "192.168.1.5", "fd00::5"))
	f.node.Spec.Taints, f.node.Annotations = []corev1.Taint{uninitialized}, map[string]string{network.ProvidedIPAnnotation: "192.168.1.5"}
	f.join()
	f.Expect(f.internalIPs()).To(Equal([]string{"192.168.1.5", "fd00::5"}))
}

func TestANodeWhoseVMReportsNoAddressIsInitializedOnceItsKubeletNamesOne(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot(nic())
	f.node.Spec.Taints = []corev1.Taint{uninitialized}
	f.Tenant.Create(t, f.node)
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonWaitingForAddress, "--node-ip")
	f.Edit(f.Tenant, f.node, func() { f.node.Annotations[network.ProvidedIPAnnotation] = "192.168.1.5" })
	f.Eventually(controllertest.Read(f.Fixture, f.Tenant, f.node)).ShouldNot(HaveField("Spec.Taints", ContainElement(uninitialized)))
	f.Expect(f.internalIPs()).To(Equal([]string{"192.168.1.5"}))
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonNodeJoined)
}

func TestTheAddressesOfAnyOtherKubeletAreLeftToIt(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot(nic("10.0.0.5"))
	f.node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.2.2"}}
	f.join()
	f.Expect(f.internalIPs()).To(Equal([]string{"10.0.2.2"}))
}

func TestAReadyVMThatReportsNoAddressKeepsItsLastUntilItStops(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot(nic("10.0.0.5"))
	haveIt := HaveField("Status.Addresses", ContainElement(HaveField("Address", "10.0.0.5")))
	machine := controllertest.Read(f.Fixture, f.Management, f.machine)
	f.Eventually(machine).Should(haveIt)
	f.Edit(f.infra, f.vmi, func() { f.vmi.Status.Interfaces, f.vmi.Status.NodeName = nil, "host-b" })
	f.Eventually(machine).Should(HaveField("Status.Host", "host-b"))
	f.Expect(f.machine).To(haveIt)
	f.Delete(f.infra, f.vmi)
	f.Eventually(machine).ShouldNot(haveIt)
}

func TestATenantThatNoLongerAcceptsItsKubeconfigIsReachedWithTheNext(t *testing.T) {
	f := setup(t)
	var revoked atomic.Bool
	f.tenantKubeconfig = testenv.NewProxy(t, f.Tenant.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if revoked.Load() {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		server.ServeHTTP(w, r)
	}).Kubeconfig
	f.create()
	f.boot()
	f.join()

	revoked.Store(true)
	kubeconfig := &corev1.Secret{ObjectMeta: f.Meta("c-kubeconfig")}
	f.Edit(f.Management, kubeconfig, func() { kubeconfig.Data["value"] = f.Tenant.Kubeconfig })
	f.Edit(f.Tenant, f.node, func() { delete(f.node.Annotations, infrav1.NodeAnnotation) })
	f.Eventually(controllertest.Read(f.Fixture, f.Tenant, f.node)).Should(HaveField("Annotations", HaveKey(infrav1.NodeAnnotation)))
}
