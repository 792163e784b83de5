package doctor_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/capi-berth/berth/internal/cli/doctor"
	"github.com/capi-berth/berth/internal/testenv"
)

func foresee(t *testing.T, namespace string) []doctor.Finding {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	config := rest.CopyConfig(server.Config)
	config.QPS = -1
	findings, err := doctor.Examine(ctx, config, doctor.Options{Namespace: namespace, Switch: true})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return findings
}

// capkMachine is a machine as CAPK runs it. The zero value is one for which a switch changes nothing.
type capkMachine struct {
	annotations, template, status string
	ownerLabels, ownerSpec        string
	vmLabels, vmiSpec, vmiStatus  string
	unprovisioned, vmDeleted      bool
}

func (m capkMachine) apply(t *testing.T, namespace, name string) {
	t.Helper()
	spec := "virtualMachineTemplate: {" + cmp.Or(m.template, "spec: {template: {}}") + "}"
	if !m.unprovisioned {
		spec += ", providerID: 'kubevirt://" + name + "'"
	}
	apply(t, namespace, ours("KubevirtMachine", name, m.annotations, spec, "ready: true, nodeupdated: true, "+m.status),
		fmt.Sprintf(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {name: %s, labels: {%s}},
  spec: {clusterName: shop, infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KubevirtMachine, name: %[1]s}, %[3]s}}`,
			name, cmp.Or(m.ownerLabels, "checked: 'yes'"), cmp.Or(m.ownerSpec, kubeadmBootstrap)))
	if m.vmDeleted {
		return
	}
	metadata := fmt.Sprintf("metadata: {name: %s, labels: {cluster.x-k8s.io/cluster-name: shop, %s}}", name,
		cmp.Or(m.vmLabels, "capk.cluster.x-k8s.io/kubevirt-machine-name: "+name+", capk.cluster.x-k8s.io/kubevirt-machine-namespace: "+namespace))
	apply(t, namespace, `{apiVersion: kubevirt.io/v1, kind: VirtualMachine, `+metadata+`, spec: {template: {spec: {domain: {devices: {}}}}}}`,
		`{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, `+metadata+`, spec: {domain: {devices: {}}, `+m.vmiSpec+`},
  status: {phase: Running, nodeName: zoned, interfaces: [{name: default, ipAddress: 192.0.2.1}, {ipAddress: 192.0.2.2}], `+m.vmiStatus+`}}`)
}

const (
	kubeadmBootstrap = "bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: config}}"
	healthCheck      = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: check}, spec: {clusterName: shop, selector: {matchLabels: {checked: "yes"}}}}`
)

// capkCluster makes the cluster shop, whose tenant is the test's own server.
func capkCluster(t *testing.T, spec string) (namespace string) {
	namespace = server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", spec, ""), healthCheck)
	server.Create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "shop-kubeconfig"}, Data: map[string][]byte{"value": server.Kubeconfig}})
	return namespace
}

func TestASwitchIsForeseenOnlyForTheMachinesThatItAffects(t *testing.T) {
	g, namespace := NewWithT(t), capkCluster(t, "")
	apply(t, namespace, zonedHost)
	const migratable = `conditions: [{type: LiveMigratable, status: "True"}]`
	capkMachine{status: "addresses: [{type: InternalIP, address: 192.0.2.1}, {type: Hostname, address: plain}]", vmiSpec: "evictionStrategy: External"}.apply(t, namespace, "plain")
	g.Expect(foresee(t, namespace)).To(find(doctor.Fine, "nothing would change"))

	rows := map[string]struct {
		capkMachine
		severity doctor.Severity
		words    string
	}{
		"new":        {capkMachine{unprovisioned: true}, doctor.Broken, "let CAPK finish"},
		"evicted":    {capkMachine{annotations: "capk.cluster.x-k8s.io/node-cordoned: 'true'"}, doctor.Broken, "let CAPK finish"},
		"managed":    {capkMachine{annotations: "cluster.x-k8s.io/managed-by: other"}, doctor.Broken, "leave it alone"},
		"deleted":    {capkMachine{vmDeleted: true}, doctor.Broken, "the VM is gone"},
		"unlabelled": {capkMachine{vmLabels: "a: b"}, doctor.Broken, "for the machine's own"},
		"elsewhere":  {capkMachine{template: "metadata: {namespace: default}, spec: {template: {}}"}, doctor.Broken, "--allow-any-local-namespace"},
		"classless": {capkMachine{template: `spec: {dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {storageClassName: gone}}}],
  template: {spec: {volumes: [{name: root, dataVolume: {name: root}}]}}}`}, doctor.Broken, "StorageClass gone does not exist"},
		"unchecked":  {capkMachine{ownerLabels: "checked: 'no'"}, doctor.Warning, "no MachineHealthCheck"},
		"own-secret": {capkMachine{ownerSpec: "bootstrap: {dataSecretName: mine}"}, doctor.Warning, "your own bootstrap Secret"},
		"failed":     {capkMachine{status: "failureReason: UpdateError"}, doctor.Warning, "sets no failureReason"},
		"zonal":      {capkMachine{ownerSpec: kubeadmBootstrap + ", failureDomain: a"}, doctor.Warning, "ignores the failureDomain a"},
		"master":     {capkMachine{ownerLabels: "checked: 'yes', cluster.x-k8s.io/control-plane: ''"}, doctor.Warning, "publish failure domains"},
		"mobile":     {capkMachine{vmiSpec: "evictionStrategy: External", vmiStatus: migratable}, doctor.Warning, "would live-migrate"},
		"agent":      {capkMachine{status: "addresses: [{type: InternalIP, address: 192.0.2.2}]"}, doctor.Warning, "the guest's own interfaces"},
	}
	for name, row := range rows {
		row.apply(t, namespace, name)
	}
	findings := foresee(t, namespace)
	for name, row := range rows {
		g.Expect(about(findings, "KubevirtMachine/"+name)).To(And(HaveLen(1), find(row.severity, row.words)), name)
	}
	g.Expect(about(findings, "KubevirtMachine/plain")).To(BeEmpty())
}

func TestNoRemedyOfASwitchDeletesTheOnlyControlPlaneMachine(t *testing.T) {
	const controlPlane = "checked: 'yes', cluster.x-k8s.io/control-plane: ''"
	for _, machine := range []capkMachine{
		{ownerLabels: controlPlane, annotations: "capk.cluster.x-k8s.io/node-cordoned: 'true'"},
		{ownerLabels: controlPlane, vmDeleted: true},
	} {
		namespace := capkCluster(t, "")
		machine.apply(t, namespace, "master")
		NewWithT(t).Expect(foresee(t, namespace)).To(find(doctor.Broken, "never the only one"))
	}
}

func TestOneRunNamesACredentialsGrantAndItsRights(t *testing.T) {
	g, operator := NewWithT(t), server.Namespace(t)
	namespace := capkCluster(t, "sshKeys: {dataSecretName: shop-ssh-keys}, infraClusterSecretRef: {name: infra, namespace: "+operator+"}")
	server.Create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: operator, Name: "infra"},
		Data: map[string][]byte{"kubeconfig": server.User(t, testenv.CAPKRules...).Kubeconfig, "namespace": []byte(namespace)}})
	capkMachine{ownerLabels: "checked: 'yes', cluster.x-k8s.io/control-plane: ''"}.apply(t, namespace, "master")
	g.Eventually(foresee).WithArguments(t, namespace).WithTimeout(time.Minute).Should(And(
		find(doctor.Broken, "is not shared with the namespaces that use it: "+namespace), find(doctor.Warning, "the credential may not: "),
		find(doctor.Warning, "the key in Secret shop-ssh-keys"), Not(mentioning("KubevirtMachine"))))

	capkMachine{template: `spec: {template: {spec: {volumes: [{name: root, dataVolume: {name: root}}]}},
  dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {}, source: {pvc: {name: golden, namespace: ` + namespace + `}}}}]}`}.apply(t, namespace, "clone")
	g.Expect(about(foresee(t, namespace), "KubevirtMachine/clone")).To(And(HaveLen(1), find(doctor.Broken, "the shared credential may not read whose that is")))
}

func TestWhateverWouldBringCAPKBackIsNamed(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	g.Expect(foresee(t, namespace)).To(And(find(doctor.Warning, "cannot find CAPK"), Not(mentioning("bring"))))

	const image, label = "image: 'capk.invalid:5000/manager:v0.11.2'", "labels: {cluster.x-k8s.io/provider: kubevirt, "
	apply(t, namespace,
		deployment("a", label+"kustomize.toolkit.fluxcd.io/name: capk, kustomize.toolkit.fluxcd.io/namespace: flux}", image+", args: [--leader-elect, --concurrency=20]", ""),
		deployment("b", label+"helm.toolkit.fluxcd.io/name: capk, helm.toolkit.fluxcd.io/namespace: flux}, annotations: {meta.helm.sh/release-name: by-flux}", image, ""),
		deployment("c", label+"}, annotations: {meta.helm.sh/release-name: capk, meta.helm.sh/release-namespace: own, argocd.argoproj.io/tracking-id: 'providers:apps/Deployment:x/c'}", image, ""),
		deployment("d", label+"}, ownerReferences: [{apiVersion: operator.cluster.x-k8s.io/v1alpha2, kind: InfrastructureProvider, name: kubevirt, uid: u}]", image, ""),
		`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: providers.clusterctl.cluster.x-k8s.io},
  spec: {group: clusterctl.cluster.x-k8s.io, scope: Namespaced, names: {kind: Provider, plural: providers},
  versions: [{name: v1alpha3, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	provider := func(name string) error {
		return testenv.Apply(t.Context(), server.Client, []byte("{apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3, kind: Provider, metadata: {namespace: "+namespace+", name: "+name+"}}"))
	}
	g.Eventually(provider).WithArguments("cluster-api").WithTimeout(time.Minute).Should(Succeed())
	g.Expect(foresee(t, namespace)).To(And(
		find(doctor.Fine, "/a has CAPK v0.11.2"), find(doctor.Warning, "has --concurrency=20, which"), find(doctor.Warning, "Kustomization flux/capk would"),
		find(doctor.Warning, "HelmRelease flux/capk would"), find(doctor.Warning, "the Helm release own/capk would"), Not(mentioning("by-flux")),
		find(doctor.Warning, "Application providers would"), find(doctor.Warning, "InfrastructureProvider kubevirt would"), Not(mentioning("clusterctl installed"))))
	g.Expect(provider("infrastructure-kubevirt")).To(Succeed())
	g.Expect(foresee(t, namespace)).To(find(doctor.Warning, "clusterctl installed CAPK"))
}

func TestAClustersOldDriverAndCloudProviderAreFound(t *testing.T) {
	g, namespace := NewWithT(t), capkCluster(t, "")
	const extra = "labels: {cluster.x-k8s.io/cluster-name: shop, capk.cluster.x-k8s.io/template-kind: extra-resource}"
	volume := func(name, spec string) string {
		return `{apiVersion: v1, kind: PersistentVolume, metadata: {name: ` + name + `}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
  csi: {driver: csi.kubevirt.io, volumeHandle: ` + name + `}, ` + spec + `}}`
	}
	apply(t, namespace, volume("plain", ""), volume("tuned", "mountOptions: [noatime]"),
		`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: node}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},
  spec: {containers: [{name: main, image: csi}], volumes: [{name: socket, hostPath: {path: /var/lib/kubelet/plugins/csi.kubevirt.io/}}]}}}}`)
	findings := foresee(t, namespace)
	g.Expect(findings).To(And(find(doctor.Warning, "whose controller is neither there nor beside"), find(doctor.Warning, "PersistentVolume tuned: ")))

	apply(t, namespace,
		deployment("kccm", extra, "image: kccm, args: [--cloud-provider=kubevirt]", ""),
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: owned, `+extra+`, ownerReferences: [{apiVersion: v1, kind: Secret, name: s, uid: u}]}}`,
		`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: rbd.csi.ceph.com,
  metadata: {name: usual, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`,
		deployment("csi", "", `image: csi, args: [--infra-cluster-labels=a=b, --infra-cluster-namespace=vms], env: [{name: INFRA_STORAGE_CLASS_ENFORCEMENT,
  value: "{allowDefault: true, allowList: [fast], storageSnapshotMapping: [{storageClasses: [fast]}]}"}]`, "volumes: [{name: tenant, secret: {secretName: shop-kubeconfig}}]"))
	findings = foresee(t, namespace)
	const spec = `{"clusterName":"shop","include":["fast","usual"],"infraNamespace":"vms","takeover":{"labels":{"a":"b"}}}`
	saying := func(text, remedy string) OmegaMatcher {
		return ContainElement(And(HaveField("Text", HavePrefix(text)), HaveField("Remedy", HaveSuffix(remedy))))
	}
	g.Expect(findings).To(And(
		saying("Deployment "+namespace+"/csi is kubevirt-csi's controller", "of this spec: "+spec),
		saying("the tenant's Deployment "+namespace+"/csi is kubevirt-csi's controller", "the tenant's admins could have changed: "+spec),
		saying("Deployment "+namespace+"/csi has a storageSnapshotMapping", ""), saying("Deployment "+namespace+"/kccm is cloud-provider-kubevirt", ""),
		find(doctor.Warning, "Deployment kccm: it would no longer be deleted"), Not(mentioning("ConfigMap")), find(doctor.Warning, "delete it after the controller")))
}

func TestATenantThatCannotBeReadIsNotTakenForEmpty(t *testing.T) {
	namespace := server.Namespace(t)
	apply(t, namespace, ours("KubevirtCluster", "shop", "", "", ""))
	NewWithT(t).Expect(foresee(t, namespace)).To(And(find(doctor.Warning, "cannot tell all that runs of kubevirt-csi"), Not(mentioning("nothing would change"))))
}
