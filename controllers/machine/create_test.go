package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestAMachineIsProvisionedBeforeItsNodeJoins(t *testing.T) {
	f := setup(t)
	f.machine.Spec.BootstrapCheck.CheckStrategy = "ssh"
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonVMNotReady)
	f.Expect(f.machine.Status.Initialization.Provisioned).To(BeNil())

	f.boot(
		kubevirtv1.VirtualMachineInstanceNetworkInterface{Name: "default", IP: "192.0.2.7", IPs: []string{"192.0.2.7", "fe80::1", "169.254.1.1", "2001:db8::7"}},
		kubevirtv1.VirtualMachineInstanceNetworkInterface{InterfaceName: "cni0", IP: "198.51.100.1"},
	)
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonWaitingForNode, f.machine.Name)
	f.Expect(f.machine.Status).To(And(HaveField("Ready", true), HaveField("Initialization.Provisioned", HaveValue(BeTrue())), HaveField("Host", "host-a")))
	f.Expect(f.machine.Status.Addresses).To(Equal([]clusterv1.MachineAddress{
		{Type: clusterv1.MachineHostName, Address: f.machine.Name},
		{Type: clusterv1.MachineInternalIP, Address: "192.0.2.7"},
		{Type: clusterv1.MachineInternalIP, Address: "2001:db8::7"},
		{Type: clusterv1.MachineExternalIP, Address: "192.0.2.7"},
		{Type: clusterv1.MachineExternalIP, Address: "2001:db8::7"},
		{Type: clusterv1.MachineInternalDNS, Address: f.machine.Name},
	}))

	f.join()
	f.Expect(f.node.Spec.ProviderID).To(Equal("kubevirt://" + f.machine.Name))
	f.Expect(f.machine.Status.NodeUpdated).To(BeTrue())
}

func TestUserdataArrivesByteForByteAndIsNeededOnlyOnce(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	f.Expect(controllertest.Read(f.Fixture, f.infra, f.secret)()).To(HaveField("Data", Equal(map[string][]byte{"userdata": userdata})))
	f.Expect(f.vm.Spec.Template.Spec.Volumes).To(ConsistOf(HaveField("CloudInitConfigDrive.UserDataSecretRef.Name", f.secret.Name)))

	f.Delete(f.Management, f.bootstrap)
	f.settle()
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
}

func TestAMachineWaitsForItsBootstrapDataAndSaysSo(t *testing.T) {
	f := setup(t)
	f.owner.Spec.Bootstrap = clusterv1.Bootstrap{ConfigRef: controllertest.Ref("SomeConfig", "later")}
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForBootstrapData, f.owner.Name)
	f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())
	f.Eventually(f.Events).Should(ContainElement(And(HaveField("Reason", infrav1.ReasonWaitingForBootstrapData), HaveField("Type", "Normal"))))

	f.Edit(f.Management, f.owner, func() { f.owner.Spec.Bootstrap.DataSecretName = new("late") })
	f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForBootstrapData, "Secret late does not exist")
	f.Management.Create(t, &corev1.Secret{ObjectMeta: f.Meta("late"), Data: f.bootstrap.Data})
	f.awaitVM()
}

func TestAVMDeletedByHandIsReportedAndNotRebuilt(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot(kubevirtv1.VirtualMachineInstanceNetworkInterface{Name: "default", IP: "192.0.2.7"})
	f.Delete(f.infra, f.vm, f.vmi)

	f.await(clusterv1.ReadyCondition, infrav1.ReasonVMDeleted, "not rebuilt")
	f.settle()
	f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())
	f.Expect(f.machine.Status).To(And(HaveField("Ready", false), HaveField("Addresses", BeEmpty()), HaveField("Initialization.Provisioned", HaveValue(BeTrue()))))
	f.Eventually(f.Events).Should(ContainElement(And(HaveField("Reason", infrav1.ReasonVMDeleted), HaveField("Type", "Warning"))))
}

func TestSomeoneElsesObjectOfTheSameNameIsNeverTouched(t *testing.T) {
	otherCluster := func(f *fixture) map[string]string {
		return map[string]string{
			clusterv1.ClusterNameLabel: "c", infrav1.MachineNameLabel: f.machine.Name, infrav1.MachineNamespaceLabel: f.Namespace, infrav1.ClusterID: "other",
		}
	}
	vm := func(f *fixture, labels map[string]string) client.Object {
		f.vm.Labels, f.vm.Spec.Template = labels, &kubevirtv1.VirtualMachineInstanceTemplateSpec{}
		return f.vm
	}
	for name, foreign := range map[string]func(*fixture) client.Object{
		"an unlabelled VM":              func(f *fixture) client.Object { return vm(f, nil) },
		"the VM of an earlier namesake": func(f *fixture) client.Object { return vm(f, otherCluster(f)) },
		"a VMI without a VM":            func(f *fixture) client.Object { return f.vmi },
		"a Secret":                      func(f *fixture) client.Object { return f.secret },
		"a disk that the VM would absorb": func(f *fixture) client.Object {
			return &cdiv1.DataVolume{ObjectMeta: f.Meta(f.machine.Name + "-disk0")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.disks(f.Class(f.infra, "any"))
			obj := foreign(f)
			f.infra.Create(t, obj)
			version := obj.GetResourceVersion()
			f.create()
			f.await(clusterv1.ReadyCondition, infrav1.ReasonNameTaken, obj.GetName())
			f.Expect(f.machine.Spec.ProviderID).To(BeEmpty())

			f.Delete(f.Management, f.machine)
			f.AwaitGone(f.Management, f.machine)
			f.Expect(controllertest.Read(f.Fixture, f.infra, obj)()).To(HaveField("GetResourceVersion()", version))
		})
	}
}

func TestACrashAfterTheSecretIsRepaired(t *testing.T) {
	f := setup(t)
	f.cluster.Annotations = map[string]string{infrav1.ClusterID: "id"}
	f.secret.Labels = map[string]string{infrav1.MachineNameLabel: f.machine.Name, infrav1.MachineNamespaceLabel: f.Namespace, infrav1.ClusterID: "id"}
	f.secret.Data = map[string][]byte{"userdata": []byte("outdated")}
	f.infra.Create(t, f.secret)
	f.create()
	f.awaitVM()
	f.Expect(controllertest.Read(f.Fixture, f.infra, f.secret)()).To(HaveField("Data", HaveKeyWithValue("userdata", userdata)))
}

func TestAMalformedTemplateNamesItsFault(t *testing.T) {
	f := setup(t)
	f.machine.Spec.VirtualMachineTemplate.Spec.Raw = []byte(`{"template":{"spec":{"volumes":"none"}}}`)
	f.create()
	f.await(clusterv1.ReadyCondition, "InvalidTemplate", "volumes")
}

func TestTroubleInTheInfraClusterShowsInItsOwnWords(t *testing.T) {
	f := setup(t)
	f.disks(f.Class(f.infra, "any"))
	f.create()
	f.awaitVM()
	dv := &cdiv1.DataVolume{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: f.vm.Spec.DataVolumeTemplates[0].Name}}
	f.infra.Create(t, dv)
	disk := func(phase cdiv1.DataVolumePhase, conditionType cdiv1.DataVolumeConditionType, reason, message string) {
		f.Edit(f.infra, dv, func() {
			dv.Status.Phase = phase
			dv.Status.Conditions = []cdiv1.DataVolumeCondition{{Type: conditionType, Status: corev1.ConditionFalse, Reason: reason, Message: message}}
		})
	}

	disk(cdiv1.Pending, cdiv1.DataVolumeBound, "ErrExceededQuota", "exceeded quota: storage")
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonDVPending, dv.Name, "exceeded quota: storage")
	disk(cdiv1.ImportScheduled, cdiv1.DataVolumeRunning, "ImagePullFailed", "manifest unknown")
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonDVImagePullFailed, "manifest unknown")
	disk(cdiv1.ImportInProgress, cdiv1.DataVolumeRunning, "Error", "404 Not Found")
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonDVFailed, "404 Not Found")
	disk(cdiv1.ImportInProgress, cdiv1.DataVolumeRunning, "Pod is running", "")
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonDVNotReady, "ImportInProgress")

	// A disk that waits for its consumer is not the cause when the consumer cannot be placed.
	disk(cdiv1.WaitForFirstConsumer, cdiv1.DataVolumeBound, "Pending", "")
	f.startVMI(kubevirtv1.VirtualMachineInstanceStatus{Conditions: []kubevirtv1.VirtualMachineInstanceCondition{
		{Type: "PodScheduled", Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "3 Insufficient memory"},
	}})
	f.await(clusterv1.ReadyCondition, infrav1.ReasonUnschedulable, "3 Insufficient memory")
}

func TestANodeWithAnotherProviderIDIsLeftAlone(t *testing.T) {
	f := setup(t)
	f.node.Spec.ProviderID = "other://x"
	f.Tenant.Create(t, f.node)
	f.create()
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonProviderIDMismatch, "other://x")
	f.Expect(controllertest.Read(f.Fixture, f.Tenant, f.node)()).To(HaveField("Annotations", BeEmpty()))
}
