package e2e_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/cli/volumes"
	"github.com/capi-berth/berth/internal/rules/backend"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/policy"
)

var _ = Describe("Shared filesystems on an external infra cluster", Label("shares"), Ordered, func() {
	var (
		blue, green storageUser
		media       lab.Volume
		export      backend.Export
		second      *corev1.Pod
	)
	reachesExport := func(port uint16) func(context.Context) bool {
		return func(ctx context.Context) bool {
			vm := policy.End{Namespace: blue.InfraNamespace, Address: "198.18.0.2", Labels: labels.Merge(
				must(blue.Machine(ctx, "blue-1")).VMI.Labels, labels.Set{kubevirtv1.AppLabel: "virt-launcher"})}
			return policy.Allows(listIn[networkingv1.NetworkPolicyList](ctx, blue.Infra.Client, blue.InfraNamespace).Items,
				policy.Connection{From: vm, To: policy.End{Namespace: "piraeus", Address: "198.18.200.1"}, Protocol: corev1.ProtocolTCP, Port: int32(port)})
		}
	}

	BeforeAll(func(ctx context.Context) {
		blue = storageUserOf(ctx, externalCluster(ctx, "sharing"))
		green = storageUserOf(ctx, hostedCluster(ctx, lab.ClusterSpec{Name: "heir", Namespace: "sharing", Credential: externalCredential("sharing")}))
		configure(ctx, blue.Cluster, func(spec *infrav1.KubevirtClusterSpec) { spec.Isolation = &infrav1.Isolation{} })
		workers := map[string]storageUser{"blue-1": blue, "blue-2": blue, "green-1": green}
		for name, user := range workers {
			Expect(user.StartDriver(ctx)).To(Succeed())
			Expect(user.AddMachine(ctx, name, lab.Worker{VM: lab.OnVLAN})).To(Succeed())
		}
		for name, user := range workers {
			must(user.AwaitMachine(ctx, name))
			Expect(user.AwaitDriver(ctx)).To(Succeed())
		}
	})

	It("tells which classes can share, and serves none until the operator turns it on", func(ctx context.Context) {
		sharing := func(classes []infrav1.PropagatedClass) (names []string) {
			for _, class := range classes {
				if class.CanShare {
					names = append(names, class.Name)
				}
			}
			return names
		}
		Expect(sharing(must(blue.Bridge(ctx)).Status.Classes)).To(ConsistOf("kubevirt", storage.SharedFilesystem, storage.Replicated))
		var plan struct{ Classes []infrav1.PropagatedClass }
		out, _ := runBerth(ctx, "plan", "--kubeconfig", theLab.Management.Kubeconfig, "-n", blue.Namespace, "-o", "json")
		Expect(json.Unmarshal([]byte(out), &plan)).To(Succeed())
		Expect(sharing(plan.Classes)).To(And(ContainElement(storage.SharedFilesystem), Not(ContainElement(storage.SingleWriter))))

		blue.add(ctx, lab.SharedClaim("media", storage.Replicated))
		blue.expectWarning(ctx, "media", "set spec.sharedFilesystems")
	})

	It("gives pods on two workers one export, and hot-plugs nothing", func(ctx context.Context) {
		Expect(blue.AllowSharedFilesystems(ctx)).To(Succeed())
		second = lab.Pod("media", "blue-2")
		second.Name = "second"
		blue.add(ctx, lab.Pod("media", "blue-1"), second)
		media = must(blue.AwaitVolume(ctx, "media"))
		Eventually(ctx, reread(blue, second)).Should(HaveField("Status.Phase", corev1.PodRunning))
		inscribe(media, "for everybody")

		export = must(backend.ExportOf(media.InfraPV))
		Expect(listIn[storagev1.VolumeAttachmentList](ctx, blue, "").Items).To(And(HaveLen(2),
			HaveEach(HaveField("Status.AttachmentMetadata", HaveKeyWithValue(driver.ExportKey, export.String())))))
		Expect(blue.hotplugged("blue-1")(ctx)).To(BeEmpty())
		Expect(berthVolumes(ctx, blue.Infra, "-n", blue.InfraNamespace)).To(ContainSubstring("blue-1,blue-2"))
	})

	It("opens the isolation for that export alone", func(ctx context.Context) {
		Eventually(ctx, reachesExport(export.Port)).Should(BeTrue())
		Expect(reachesExport(export.Port + 1)(ctx)).To(BeFalse())
	})

	It("lets the volume grow, and its worker migrate", func(ctx context.Context) {
		blue.grow(ctx, media, "2Gi")
		before := must(blue.Machine(ctx, "blue-1"))
		Eventually(ctx, startDrain(blue.Cluster, before.Host.Name, infrav1.MachineNameLabel+"=blue-1")).Should(Receive(BeNil()))
		Expect(blue.Machine(ctx, "blue-1")).To(And(HaveField("VMI.UID", before.VMI.UID), HaveField("Host.Name", Not(Equal(before.Host.Name)))))
	})

	It("fails over only to a cluster that may share, and only once no source VM has it mounted", func(ctx context.Context) {
		Eventually(ctx, blue.recordOn(media)).Should(HaveField("Claim", Not(BeNil())))
		request := relocationOf("media", blue, green, infrav1.ModeFailover)
		create(ctx, management, request)
		Eventually(ctx, reread(management, request)).Should(waitWith(infrav1.ReasonNoMatchingClass, "spec.sharedFilesystems"))
		Expect(green.AllowSharedFilesystems(ctx)).To(Succeed())
		Eventually(ctx, reread(management, request)).Should(waitWith(infrav1.ReasonWaitingForDetach, "unmount", "stop the pods"))
		Eventually(ctx, reachesExport(export.Port)).Should(BeFalse())

		blue.remove(ctx, media.Pod, second)
		Eventually(ctx, reread(management, request)).Should(haveMoved())
		green.add(ctx, lab.Pod("media", ""))
		media = must(green.AwaitVolume(ctx, "media"))
		Expect(inscriptionOf(media)).To(Equal("for everybody"))
	})

	It("keeps a retained one when its Cluster is deleted, and deletes the other", func(ctx context.Context) {
		green.add(ctx, lab.SharedClaim("scratch", storage.SharedFilesystem), lab.Pod("scratch", ""))
		scratch := must(green.AwaitVolume(ctx, "scratch"))
		green.retainPV(ctx, media)
		Expect(green.Cluster.Delete(ctx)).To(Succeed())
		green.expectPurged(ctx, scratch)
		Expect(listedStates(ctx, green.Infra, green.InfraNamespace)).To(Equal(map[string]volumes.State{media.DataVolume.Name: volumes.Retained}))
		Expect(inscriptionOf(media)).To(Equal("for everybody"))
	})
})

var _ = It("berth verify tries a shared filesystem for a StorageBridge that has them", Label("shares"), func(ctx context.Context) {
	s, bridge := newSandbox(ctx), filepath.Join(GinkgoT().TempDir(), "bridge.json")
	Expect(os.WriteFile(bridge, must(json.Marshal(&infrav1.StorageBridge{
		TypeMeta: metav1.TypeMeta{APIVersion: infrav1.GroupVersion.String(), Kind: "StorageBridge"}, ObjectMeta: named("", "b"),
		Spec: infrav1.StorageBridgeSpec{
			ClusterName: "c", Include: []infrav1.ClassPattern{storage.Replicated, storage.ZoneA}, SharedFilesystems: &infrav1.SharedFilesystems{},
		},
	})), 0o600)).To(Succeed())
	Expect(s.startVerify("--bridge", bridge).report(ctx, 0).Classes).To(ConsistOf(
		And(goThrough(storage.Replicated, everyStepPassed+" passed"), explain("share", "nfs://linstor-csi-nfs.piraeus.svc:")),
		And(HaveField("Name", storage.ZoneA), explain("share", "no NFS exports"))))
	Expect(s.contents(ctx)).To(BeEmpty())
})
