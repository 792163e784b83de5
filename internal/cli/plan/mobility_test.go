package plan_test

import (
	"bytes"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/plan"
	"github.com/capi-berth/berth/internal/rules/topology"
)

func planVM(g *WithT, t *testing.T, vm string) plan.Plan {
	raw, err := yaml.YAMLToJSON([]byte(vm))
	g.Expect(err).NotTo(HaveOccurred())
	machine := &infrav1.KubevirtMachine{ObjectMeta: metav1.ObjectMeta{Name: "m"}}
	machine.Spec.VirtualMachineTemplate.Spec.Raw = raw
	objects := []client.Object{machine, &cdiv1.StorageProfile{
		ObjectMeta: metav1.ObjectMeta{Name: "ceph"},
		Status: cdiv1.StorageProfileStatus{ClaimPropertySets: []cdiv1.ClaimPropertySet{
			{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, VolumeMode: new(corev1.PersistentVolumeBlock)},
			{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, VolumeMode: new(corev1.PersistentVolumeFilesystem)},
		}},
	}}
	for name, provisioner := range map[string]string{"ceph": "rbd.csi.ceph.com", "lvm": "topolvm.io", "odd": "example.com/odd"} {
		objects = append(objects, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner})
	}
	p := plan.Make(t.Context(), plan.Files(objects), topology.Keys{})
	g.Expect(p.Machines).To(ConsistOf(HaveField("Error", "")), vm)
	return p
}

func withDisk(storage string) string {
	return `{dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: ` + storage + `}}], template: {spec: {
		domain: {devices: {autoattachPodInterface: false}}, volumes: [{name: root, dataVolume: {name: root}}]}}}`
}

func withBinding(binding string) string {
	return `{template: {spec: {networks: [{name: x, pod: {}}], domain: {devices: {interfaces: [{name: x, ` + binding + `}]}}}}}`
}

func withDomain(domain string) string {
	return `{template: {spec: {networks: [{name: x, multus: {networkName: lan}}], domain: ` + domain + `}}}`
}

func TestThePlanPredictsMigration(t *testing.T) {
	g := NewWithT(t)
	for vm, want := range map[string][2]string{
		withDisk(`{storageClassName: ceph}`):                               {"Migratable"},
		withDisk(`{storageClassName: ceph, volumeMode: Filesystem}`):       {"DisksNotLiveMigratable", "disk root of class ceph"},
		withDisk(`{storageClassName: ceph, accessModes: [ReadWriteOnce]}`): {"DisksNotLiveMigratable", "disk root of class ceph"},
		withDisk(`{storageClassName: lvm}`):                                {"DisksNotLiveMigratable", "class lvm"},
		withDisk(`{storageClassName: lvm, accessModes: [ReadWriteMany]}`):  {"NoOtherHost", "class lvm"},
		withDisk(`{storageClassName: odd}`):                                {"Undetermined", "class odd"},

		`{template: {}}`:                        {"InterfaceNotLiveMigratable", "bridged"},
		`{template: {}, preference: {name: p}}`: {"Undetermined", "preference"},
		withBinding(`bridge: {}`):               {"InterfaceNotLiveMigratable", "bridged"},
		withBinding(`masquerade: {}`):           {"Migratable"},
		withBinding(`binding: {name: passt}`):   {"Undetermined", "passt"},
		`{template: {metadata: {annotations: {kubevirt.io/allow-pod-bridge-network-live-migration: ""}}}}`: {"Migratable"},

		withDomain(`{devices: {interfaces: [{name: x, bridge: {}}]}}`):          {"Migratable"},
		withDomain(`{devices: {gpus: [{name: a100}]}}`):                         {"HostDeviceNotLiveMigratable", "a100"},
		withDomain(`{launchSecurity: {sev: {}}}`):                               {"SEVNotLiveMigratable"},
		withDomain(`{devices: {disks: [{name: d, lun: {reservation: true}}]}}`): {"PersistentReservationNotLiveMigratable"},
	} {
		g.Expect(planVM(g, t, vm).Machines[0].LiveMigratable).To(And(HaveField("Reason", want[0]), HaveField("Message", ContainSubstring(want[1]))), vm)
	}
}

func TestThePlanTellsWhichMachinesCannotBeRestarted(t *testing.T) {
	g := NewWithT(t)
	g.Expect(planVM(g, t, withDisk(`{storageClassName: ceph}`)).Machines[0].RestartObstacle).To(BeEmpty())
	g.Expect(planVM(g, t, withDisk(`{storageClassName: lvm}`)).Machines[0].RestartObstacle).To(ContainSubstring("disk root of class lvm"))

	var table bytes.Buffer
	g.Expect(plan.Formats["table"](&table, planVM(g, t, `{template: {spec: {volumes: [{name: os, containerDisk: {}}]}}}`))).To(Succeed())
	g.Expect(table.String()).To(And(MatchRegexp(`KubevirtMachine/m +migration +the pod network`), MatchRegexp(`KubevirtMachine/m +restart .*container disk os`)))
}
