package doctor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/doctor"
	"github.com/capi-berth/berth/internal/testenv"
)

const crdOfGroup = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%[1]s}
spec:
  group: %[1]s
  names: {kind: Thing, plural: things}
  scope: Cluster
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

func TestTheNetworkIsJudgedFromWhatEachCredentialCanSee(t *testing.T) {
	g := NewWithT(t)
	// Other tests must not meet what is cluster-wide.
	removeAtEnd := func(obj client.Object) {
		t.Cleanup(func() { g.Expect(client.IgnoreNotFound(server.Client.Delete(context.Background(), obj))).To(Succeed()) })
	}
	install := func(group string) client.Object {
		g.Expect(testenv.Apply(t.Context(), server.Client, fmt.Appendf(nil, crdOfGroup, group))).To(Succeed())
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "things." + group}}
		removeAtEnd(crd)
		return crd
	}
	// Discovery lags behind a new CRD.
	findings := func(namespace string) AsyncAssertion {
		return g.Eventually(examine).WithArguments(t, server.Config, namespace).WithTimeout(time.Minute).WithPolling(100 * time.Millisecond)
	}
	named := func(namespace, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: "shop"}}
	}
	spec := func(annotated bool, nic *kubevirtv1.Interface) (spec infrav1.KubevirtMachineSpec) {
		vmi := &kubevirtv1.VirtualMachineInstanceTemplateSpec{}
		if annotated {
			vmi.ObjectMeta.Annotations = map[string]string{kubevirtv1.AllowPodBridgeNetworkLiveMigrationAnnotation: ""}
		}
		if nic != nil {
			vmi.Spec.Networks, vmi.Spec.Domain.Devices.Interfaces = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}, []kubevirtv1.Interface{*nic}
		}
		raw, err := json.Marshal(kubevirtv1.VirtualMachineSpec{Template: vmi})
		g.Expect(err).NotTo(HaveOccurred())
		spec.VirtualMachineTemplate.Spec.Raw = raw
		return spec
	}
	bridge, masquerade := kubevirtv1.DefaultBridgeNetworkInterface(), kubevirtv1.DefaultMasqueradeNetworkInterface()

	local, remote := server.Namespace(t), server.Namespace(t)
	template := &infrav1.KubevirtMachineTemplate{ObjectMeta: named(local, "annotated")}
	template.Spec.Template.Spec = spec(true, bridge)
	server.Create(t, template, &infrav1.KubevirtCluster{ObjectMeta: named(local, "shop")},
		&infrav1.KubevirtMachine{ObjectMeta: named(local, "bridged"), Spec: spec(false, bridge)},
		&infrav1.KubevirtMachine{ObjectMeta: named(local, "masqueraded"), Spec: spec(true, masquerade)},
		&infrav1.KubevirtMachine{ObjectMeta: named(local, "unnamed"), Spec: spec(false, nil)},

		&corev1.Secret{ObjectMeta: named(remote, "capk"), Data: map[string][]byte{"kubeconfig": server.User(t, testenv.CAPKRules...).Kubeconfig}},
		&infrav1.KubevirtCluster{ObjectMeta: named(remote, "shop"), Spec: infrav1.KubevirtClusterSpec{InfraClusterSecretRef: &corev1.ObjectReference{Name: "capk"}}},
		&infrav1.KubevirtMachine{ObjectMeta: named(remote, "far"), Spec: spec(true, nil)},
	)
	annotated := "KubevirtMachineTemplate " + local + "/annotated: a migration is allowed, and "
	mention := func(words string) OmegaMatcher { return ContainElement(HaveField("Text", ContainSubstring(words))) }

	findings(local).Should(And(
		find(doctor.Fine, "it is not known whether the flavour migratable suits"), find(doctor.Fine, "multus does not suit"),
		find(doctor.Warning, annotated+"doctor cannot tell"), Not(mention("no interface is named")),
	))

	calico := install("crd.projectcalico.org")
	install("k8s.cni.cncf.io")
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "host", Annotations: map[string]string{"projectcalico.org/IPv4VXLANTunnelAddr": "192.0.2.1"}}}
	server.Create(t, host)
	removeAtEnd(host)
	g.Expect(testenv.Apply(t.Context(), server.Client, []byte(`{"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt",
		"metadata": {"namespace": "default", "name": "kubevirt"}, "spec": {"configuration": {"network": {"defaultNetworkInterface": "masquerade"}}}}`))).To(Succeed())
	removeAtEnd(&kubevirtv1.KubeVirt{ObjectMeta: named("default", "kubevirt")})
	findings(local).Should(And(
		find(doctor.Fine, "migratable does not suit"), find(doctor.Fine, "multus suits"),
		find(doctor.Warning, annotated+"would cut the Node off on Calico with an overlay"),
		find(doctor.Warning, "KubevirtMachine "+local+"/unnamed: no interface is named"),
	))
	// CAPK's credential may not read the hosts, which tell of the overlay. Each VM is judged under its own credential alone.
	findings("").Should(And(
		find(doctor.Fine, "found Calico, which does so from v3.32"),
		find(doctor.Warning, "KubevirtMachine "+remote+"/far: a migration is allowed, and doctor cannot tell"),
	))

	// Cluster API leaves the old template, and it still counts.
	g.Expect(server.Client.Delete(t.Context(), &infrav1.KubevirtMachine{ObjectMeta: named(local, "unnamed")})).To(Succeed())
	findings(local).Should(And(find(doctor.Warning, "and delete the old template"), Not(mention("no interface is named"))))
	g.Expect(server.Client.Delete(t.Context(), template)).To(Succeed())
	findings(local).ShouldNot(mention("a migration is allowed"))

	g.Expect(server.Client.Delete(t.Context(), calico)).To(Succeed())
	install("kubeovn.io")
	findings(remote).Should(And(find(doctor.Fine, "migratable suits: a migrating VM keeps its address on Kube-OVN"), Not(mention("a migration is allowed"))))
}
