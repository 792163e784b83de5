package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// provisionAsKubevirtCSI binds a claim as kubevirt-csi and its provisioner do, or a shared one as Cozystack does.
func (u storageUser) provisionAsKubevirtCSI(ctx context.Context, claim *corev1.PersistentVolumeClaim, labels map[string]string) *corev1.PersistentVolume {
	GinkgoHelper()
	shared := claim.Spec.AccessModes[0] == corev1.ReadWriteMany
	claim.Spec.VolumeName = "pvc-" + string(uuid.NewUUID())
	dv := &cdiv1.DataVolume{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: u.InfraNamespace, Name: claim.Spec.VolumeName, Labels: labels,
			Annotations: map[string]string{"cdi.kubevirt.io/storage.deleteAfterCompletion": "false"},
		},
		Spec: cdiv1.DataVolumeSpec{
			Source:  &cdiv1.DataVolumeSource{Blank: &cdiv1.DataVolumeBlankImage{}},
			Storage: &cdiv1.StorageSpec{StorageClassName: new(storage.Replicated), Resources: claim.Spec.Resources},
		},
	}
	if shared {
		dv.Annotations["cdi.kubevirt.io/storage.bind.immediate.requested"] = "true"
		dv.Spec.Storage.AccessModes, dv.Spec.Storage.VolumeMode = claim.Spec.AccessModes, new(corev1.PersistentVolumeFilesystem)
	}
	Expect(u.Infra.Client.Create(ctx, dv)).To(Succeed())
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: dv.Name, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": infrav1.CSIDriverName}},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests, StorageClassName: *claim.Spec.StorageClassName,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
				Driver: infrav1.CSIDriverName, VolumeHandle: dv.Name, FSType: "ext4",
				VolumeAttributes: map[string]string{"bus": "scsi", "serial": string(dv.UID)},
			}},
		},
	}
	if shared {
		pv.Spec.CSI.VolumeAttributes[driver.NFSKey] = "true"
	}
	u.add(ctx, pv, claim)
	return pv
}

// attachAsKubevirtCSI answers a volume's VolumeAttachment as kubevirt-csi and its attacher do. Cozystack hot-plugs no shared one.
func (u storageUser) attachAsKubevirtCSI(ctx context.Context, pv *corev1.PersistentVolume) {
	GinkgoHelper()
	attachments := attachmentsOf(u, lab.Volume{PV: pv})
	Eventually(ctx, attachments).Should(HaveLen(1))
	attachment := &must(attachments(ctx))[0]
	node := attachment.Spec.NodeName
	edit(ctx, u.Client, attachment, func(attachment *storagev1.VolumeAttachment) {
		attachment.Finalizers = []string{"external-attacher/csi-kubevirt-io"}
		// The namespace is the Cluster's, which is not where the VM is.
		attachment.Annotations = map[string]string{"csi.alpha.kubernetes.io/node-id": u.Namespace + "/" + node}
	})
	if pv.Spec.CSI.VolumeAttributes[driver.NFSKey] == "" {
		Expect(u.Infra.KubeVirt.KubevirtV1().VirtualMachines(u.InfraNamespace).AddVolume(ctx, node, &kubevirtv1.AddVolumeOptions{
			Name: pv.Name,
			Disk: &kubevirtv1.Disk{
				Serial:     pv.Spec.CSI.VolumeAttributes["serial"],
				DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusSCSI}},
			},
			VolumeSource: &kubevirtv1.HotplugVolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: pv.Name}},
		})).To(Succeed())
		Eventually(ctx, u.hotplugged(node)).Should(ConsistOf(pv.Name))
	}
	attachment.Status.Attached = true
	Expect(u.Status().Update(ctx, attachment)).To(Succeed())
}

var _ = Describe("The CSI bridge on an external infra cluster, after kubevirt-csi, for workers with no zone", Label("csi"), Ordered, ContinueOnFailure, func() {
	var (
		user storageUser
		old  lab.Volume
	)

	BeforeAll(func(ctx context.Context) {
		cluster := externalCluster(ctx, "takeover")
		for _, name := range []string{"first", "second"} {
			Expect(cluster.AddMachine(ctx, name, lab.Worker{})).To(Succeed())
		}
		must(cluster.AwaitMachines(ctx, 2, nil))
		user = storageUserOf(ctx, cluster)

		labels := map[string]string{"csi-driver/cluster": "tenant"}
		class := ownClass("old", storage.Replicated)
		class.AllowVolumeExpansion = new(true)
		user.add(ctx, class)
		pv := user.provisionAsKubevirtCSI(ctx, lab.Claim("old", class.Name), labels)
		share := user.provisionAsKubevirtCSI(ctx, lab.SharedClaim("share", class.Name), labels)
		user.add(ctx, lab.Pod("old", "first"), lab.Pod("share", "second"))
		user.attachAsKubevirtCSI(ctx, pv)
		user.attachAsKubevirtCSI(ctx, share)
		old = must(user.AwaitVolume(ctx, "old"))
		inscribe(old, "written under kubevirt-csi")

		Expect(cluster.StartDriver(ctx)).To(Succeed())
		// The message gives the first volume by name, and the names are random.
		Eventually(ctx, cluster.Bridge).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonTakeoverNeeded, min(pv.Name, share.Name)))
		edit(ctx, management, must(cluster.Bridge(ctx)), func(bridge *infrav1.StorageBridge) {
			bridge.Spec.Takeover, bridge.Spec.SharedFilesystems = &infrav1.Takeover{Labels: labels}, &infrav1.SharedFilesystems{}
		})
		Expect(cluster.AwaitDriver(ctx)).To(Succeed())
	})

	It("gives them volumes that reach anywhere", func(ctx context.Context) {
		volume := must(user.AddVolume(ctx, "anywhere", "", "second"))
		Expect(volume.PV.Spec.NodeAffinity).To(BeNil())
		Expect(user.hotplugged("second")(ctx)).To(ConsistOf(volume.DataVolume.Name))
		Expect(lookUp(management, volume.DataVolume)(ctx)).To(beNotFound())
	})

	It("gives them no zonal volume, and warns of the class", func(ctx context.Context) {
		user.add(ctx, lab.Claim("zonal", storage.ZoneA), lab.Pod("zonal", ""))
		user.expectWarning(ctx, "zonal", "didn't find available persistent volumes to bind")
		// Its own class has no allowedTopologies to tell the scheduler, so the driver must refuse.
		user.add(ctx, ownClass("own-zonal", storage.ZoneA), lab.Claim("own", "own-zonal"))
		user.expectWarning(ctx, "own", "the worker has no zone")
		Expect(user.Bridge(ctx)).To(And(
			haveCondition(infrav1.ClassesUsableCondition, metav1.ConditionFalse, infrav1.ReasonNoWorkerInZone, storage.ZoneA, "failureDomain"),
			HaveField("Status.Conditions", ContainElement(And(HaveField("Type", clusterv1.ReadyCondition), HaveField("Status", metav1.ConditionTrue)))),
		))
	})

	It("keeps, moves, expands and deletes a volume that kubevirt-csi made and attached", func(ctx context.Context) {
		Expect(user.hotplugged("first")(ctx)).To(ConsistOf(old.PV.Name))
		user.replacePod(ctx, "old", "second")
		moved := must(user.AwaitVolume(ctx, "old"))
		Expect(user.hotplugged("first")(ctx)).To(BeEmpty())
		Expect(must(user.Machine(ctx, "second")).VMI.Spec.Domain.Devices.Disks).To(ContainElement(HaveField("Serial", string(old.DataVolume.UID))))
		Expect(inscriptionOf(moved)).To(Equal("written under kubevirt-csi"))

		user.grow(ctx, moved, "2Gi")
		user.remove(ctx, moved.Pod, moved.Claim)
		user.expectGone(ctx, moved)
	})

	It("counts a filesystem that Cozystack has mounted as in use by that VM", func(ctx context.Context) {
		Eventually(ctx, berthVolumes).WithArguments(user.Infra, "-n", user.InfraNamespace).Should(MatchRegexp(`default/share .* in use +second`))
	})

	It("rolls over to a credential that the operator supplies", func(ctx context.Context) {
		before := must(user.DriverPods(ctx))[0]
		edit(ctx, management, must(user.Bridge(ctx)), func(bridge *infrav1.StorageBridge) {
			bridge.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: "infra"}
		})
		Eventually(ctx, user.Bridge).Should(haveCondition(infrav1.CredentialsReadyCondition, metav1.ConditionTrue, infrav1.ReasonSupplied))
		Eventually(ctx, user.DriverPods).Should(ConsistOf(HaveField("UID", Not(Equal(before.UID)))))
		volume := must(user.AddVolume(ctx, "supplied", "", "first"))
		Expect(user.hotplugged("first")(ctx)).To(ContainElement(volume.DataVolume.Name))
	})
})
