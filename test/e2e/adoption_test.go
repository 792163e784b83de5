package e2e_test

import (
	"context"
	"encoding/json"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// provisionAsCAPK makes a machine's Secret and VM under CAPK's names and labels, and returns the running VMI.
func provisionAsCAPK(ctx context.Context, cluster *lab.Cluster, name string, worker lab.Worker) *kubevirtv1.VirtualMachineInstance {
	GinkgoHelper()
	Expect(cluster.AddMachine(ctx, name, worker)).To(Succeed())
	bootstrap := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name}}
	Eventually(ctx, lookUp(management, bootstrap)).Should(Succeed())
	bootstrap = must(reread(management, bootstrap)(ctx))
	userdata := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.InfraNamespace, Name: bootstrap.Name + "-userdata", Labels: bootstrap.Labels},
		Type:       clusterv1.ClusterSecretType,
		Data:       map[string][]byte{"userdata": bootstrap.Data["value"]},
	}
	Expect(cluster.Infra.Client.Create(ctx, userdata)).To(Succeed())

	vm := &kubevirtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.InfraNamespace, Name: name, Labels: map[string]string{
		"kubevirt.io/vm": name, "name": name, "cluster.x-k8s.io/cluster-name": cluster.Name, "cluster.x-k8s.io/role": "worker",
		"capk.cluster.x-k8s.io/kubevirt-machine-name": name, "capk.cluster.x-k8s.io/kubevirt-machine-namespace": cluster.Namespace,
	}}, Spec: worker.VirtualMachine()}
	template := vm.Spec.Template
	template.ObjectMeta.Labels = vm.Labels
	for i := range vm.Spec.DataVolumeTemplates {
		disk := &vm.Spec.DataVolumeTemplates[i]
		disk.Name = name + "-" + disk.Name
		template.Spec.Volumes[i].DataVolume.Name = disk.Name
	}
	template.Spec.Volumes = append(template.Spec.Volumes, kubevirtv1.Volume{Name: "cloudinitvolume", VolumeSource: kubevirtv1.VolumeSource{
		CloudInitConfigDrive: &kubevirtv1.CloudInitConfigDriveSource{UserDataSecretRef: &corev1.LocalObjectReference{Name: userdata.Name}},
	}})
	template.Spec.Domain.Devices.Disks = append(template.Spec.Domain.Devices.Disks, kubevirtv1.Disk{
		Name: "cloudinitvolume", DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}},
	})
	must(cluster.Infra.KubeVirt.KubevirtV1().VirtualMachines(vm.Namespace).Create(ctx, vm, metav1.CreateOptions{}))

	edit(ctx, management, must(kubevirtMachine(cluster, name)(ctx)), func(m *infrav1.KubevirtMachine) {
		m.Finalizers, m.Spec.ProviderID = []string{"kubevirtmachine.infrastructure.cluster.x-k8s.io"}, "kubevirt://"+name
	})
	vmi := reread(cluster.Infra.Client, &kubevirtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: name}})
	Eventually(ctx, vmi).Should(HaveField("Status.Phase", kubevirtv1.Running))
	return must(vmi(ctx))
}

// reportAsCAPK gives a machine the conditions that CAPK's releases write. They have no reason, which only CAPK's own CRD admits.
func reportAsCAPK(ctx context.Context, machine *infrav1.KubevirtMachine, conditionTypes ...string) {
	GinkgoHelper()
	var conditions []map[string]string
	for _, conditionType := range conditionTypes {
		conditions = append(conditions, map[string]string{"type": conditionType, "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"})
	}
	report := func(options ...client.SubResourcePatchOption) error {
		patch := `{"status": {"ready": true, "conditions": ` + string(must(json.Marshal(conditions))) + `}}`
		return management.Status().Patch(ctx, machine, client.RawPatch(types.MergePatchType, []byte(patch)), options...)
	}
	crd := must(reread(management, &apiextensionsv1.CustomResourceDefinition{ObjectMeta: named("", "kubevirtmachines."+infrav1.GroupVersion.Group)})(ctx))
	require := func(fields []string) (before []string) {
		edit(ctx, management, crd, func(crd *apiextensionsv1.CustomResourceDefinition) {
			schema := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"].Properties["conditions"].Items.Schema
			before, schema.Required = schema.Required, fields
		})
		return before
	}
	strict := require([]string{"type"})
	Eventually(ctx, func() error { return report() }).Should(Succeed())
	require(strict)
	conditions[0]["type"] = "Probe"
	Eventually(ctx, func() error { return report(client.DryRunAll) }).Should(MatchError(ContainSubstring("reason: Required")))
}

var _ = Describe("Machines that CAPK made", Label("adoption"), Ordered, func() {
	var cluster *lab.Cluster
	before := map[string]*kubevirtv1.VirtualMachineInstance{}

	BeforeAll(func(ctx context.Context) {
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "capk"})
		Eventually(ctx, cluster.KubevirtCluster).Should(HaveField("Status.Ready", true))
		Expect(theLab.Berth.Restart(ctx, "--controllers=storagebridge,relocation")).To(Succeed())
		DeferCleanup(func(ctx context.Context) error { return theLab.Berth.Restart(ctx) })
		before["zonal"] = provisionAsCAPK(ctx, cluster, "zonal", on(storage.MultiZone))
		before["diskless"] = provisionAsCAPK(ctx, cluster, "diskless", lab.Worker{})
	})

	It("are left alone by the bridge's controllers, which still serve their tenant", func(ctx context.Context) {
		Eventually(ctx, classesOf(cluster)).Should(HaveKey(storage.ZoneA))
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "zonal"}}
		tenant := must(cluster.Tenant(ctx)).Client
		Eventually(ctx, lookUp(tenant, node)).Should(Succeed())
		Expect(kubevirtMachine(cluster, "zonal")(ctx)).To(And(HaveField("Status.Conditions", BeEmpty()), HaveField("Annotations", Not(HaveKey(infrav1.ClusterID)))))
	})

	It("lose no stored field to Berth's CRDs", func(ctx context.Context) {
		for _, stored := range documents(must(os.ReadFile("testdata/capk.yaml"))) {
			read := stored.DeepCopy()
			create(ctx, management, read)
			Expect(json.Marshal(read.Object["spec"])).To(MatchJSON(must(json.Marshal(stored.Object["spec"]))), stored.GetKind())
			if read.Object["status"] = stored.Object["status"]; stored.Object["status"] != nil {
				Expect(management.Status().Update(ctx, read)).To(Succeed())
				Expect(json.Marshal(read.Object["status"])).To(MatchJSON(must(json.Marshal(stored.Object["status"]))), stored.GetKind())
			}
		}
	})

	It("are adopted without a restart, with only the labels that their disks guarantee", func(ctx context.Context) {
		// Berth never sets the last, as it sets no VMLiveMigratable while a VM is stopped.
		reportAsCAPK(ctx, must(kubevirtMachine(cluster, "zonal")(ctx)), clusterv1.ReadyCondition, infrav1.VMProvisionedCondition, "LeftOver")
		Expect(theLab.Berth.Restart(ctx)).To(Succeed())
		zonal, diskless := must(cluster.AwaitMachine(ctx, "zonal")), must(cluster.AwaitMachine(ctx, "diskless"))
		for _, m := range []lab.Machine{zonal, diskless} {
			Expect(m.VMI.UID).To(Equal(before[m.Name].UID))
			Expect(m.VM.Generation).To(BeEquivalentTo(1), "the spec is as CAPK left it")
		}
		// The class spans zones, but this volume is in one.
		zone := zonal.Host.Labels[zoneKey]
		Expect(zonal.KubevirtMachine.Status.FailureDomain).To(Equal(zone))
		Expect(zonal.Node.Labels).To(And(HaveKeyWithValue(zoneKey, zone), HaveKeyWithValue(regionKey, hosts.Region)))
		expectPlacement(diskless, "", "")
	})

	It("are deleted with their userdata", func(ctx context.Context) {
		m := must(cluster.AwaitMachine(ctx, "zonal"))
		Expect(management.Delete(ctx, m.Machine)).To(Succeed())
		Eventually(ctx, lookUp(management, m.Machine)).Should(beNotFound())
		expectNothingLeft(ctx, cluster, m)
	})
})
