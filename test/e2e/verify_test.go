package e2e_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/credentials"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// patiently keeps a run going for as long as a spec makes its provisioner fail.
const patiently = "--retries=1000"

var _ = Describe("berth verify", func() {
	var s *sandbox
	BeforeEach(func(ctx context.Context) { s = newSandbox(ctx) })

	// stalled starts a run of one class, and lets prepare act on its VM before that exists.
	stalled := func(ctx context.Context, class string, prepare func(vm client.ObjectKey), flags ...string) verification {
		defer theLab.Management.Platform.FailProvisioning(class, "not yet")()
		v := s.startVerify(append(flags, "--class", class, patiently)...)
		prepare(v.firstVM(ctx))
		return v
	}
	// migrating starts a run of one class, and holds it in mid-migration.
	migrating := func(ctx context.Context, class string, flags ...string) verification {
		v := stalled(ctx, class, func(vm client.ObjectKey) { DeferCleanup(theLab.Management.Platform.HoldMigration(vm)) }, flags...)
		Eventually(ctx, s.vmi(v.firstVM(ctx).Name)).Should(HaveField("Status.MigrationState", HaveValue(HaveField("StartTimestamp", Not(BeNil())))))
		return v
	}

	Describe("on either KubeVirt", Label("contract", "verify"), func() {
		It("passes with Berth's own credential, leaves nothing, and spares a tenant's volume", func(ctx context.Context) {
			bystander := s.blank("pvc-bystander", storage.Replicated, "64Mi")
			bystander.Labels = map[string]string{infrav1.ClusterID: "a-tenant", infrav1.TenantStorageLabel: "true"}
			s.provision(ctx, bystander)
			Eventually(ctx, s.contents).Should(HaveLen(3), "the DataVolume, its claim and its volume")
			before := s.contents(ctx)

			r := s.startVerify(s.credential(ctx, credentials.ForManager()), "--class", storage.Replicated, "--class", storage.ZoneA).report(ctx, 0)
			Expect(r.Result).To(Equal("passed"))
			Expect(r.Classes).To(HaveExactElements(
				And(goThrough(storage.ZoneA, everyStepPassed), HaveField("Zone", hosts.ZoneA), explain("migrate", "to host-"+hosts.ZoneA)),
				And(goThrough(storage.Replicated, everyStepPassed), explain("expand", "from 384Mi to 768Mi")),
			))
			Expect(r.Leftovers).To(BeEmpty())
			Expect(s.contents(ctx)).To(Equal(before))
			Expect(s.dataVolume(bystander.Name)(ctx)).To(And(HaveField("UID", bystander.UID), HaveField("DeletionTimestamp", BeNil())))
		})

		It("cleans up after Ctrl-C, with a VM running and an attachment stuck", func(ctx context.Context) {
			DeferCleanup(theLab.Management.Platform.FailProvisioning(storage.ZoneA, "the pool is offline"))
			v := s.startVerify("--class", storage.ZoneA, patiently)
			vm := v.firstVM(ctx).Name
			Eventually(ctx, s.vmi(vm)).Should(HaveField("Status.VolumeStatus", ContainElement(HaveField("Name", vm+"-volume"))))
			v.Interrupt()

			r := v.report(ctx, 2)
			Expect(r.Result).To(Equal("incomplete"))
			Expect(r.Classes).To(HaveExactElements(And(
				goThrough(storage.ZoneA, "skipped passed interrupted skipped skipped skipped skipped skipped passed"), explain("provision", "binds late"))))
			Expect(s.contents(ctx)).To(BeEmpty())
			Eventually(ctx, func() []corev1.Pod { return listIn[corev1.PodList](ctx, management, s.namespace).Items }).Should(BeEmpty())
		})
	})

	Describe("on the simulator", Label("verify"), func() {
		It("tries every class that `berth plan` propagates, beside another run", func(ctx context.Context) {
			other := migrating(ctx, storage.Replicated)
			otherObjects := s.contents(ctx)

			r := s.startVerify().report(ctx, 0)
			var plan struct{ Classes []infrav1.PropagatedClass }
			out, _ := runBerth(ctx, "plan", "--kubeconfig", theLab.Management.Kubeconfig, "-n", s.namespace, "-o", "json")
			Expect(json.Unmarshal([]byte(out), &plan)).To(Succeed())
			var want []any
			for _, class := range plan.Classes {
				switch {
				case class.Alias:
				case class.Name == storage.SingleWriter:
					want = append(want, And(goThrough(class.Name, "passed passed passed skipped passed passed passed passed passed"), explain("migrate", "ReadWriteOnce")))
				case class.Name == storage.SharedFilesystem:
					want = append(want, And(goThrough(class.Name, "passed passed passed passed passed skipped skipped passed passed"), explain("snapshot", "no VolumeSnapshotClass")))
				case len(class.Zones) > 0:
					want = append(want, And(goThrough(class.Name, everyStepPassed), HaveField("Zone", BeElementOf(class.Zones))))
				default:
					want = append(want, goThrough(class.Name, everyStepPassed))
				}
			}
			Expect(r.Classes).To(ConsistOf(want...))
			Expect(r.Withheld).To(ContainElement(HaveField("InfraClass", storage.NodeLocal)))
			Expect(r.Notes).To(ConsistOf(ContainSubstring("run " + other.id(ctx))))
			Expect(s.contents(ctx)).To(Equal(otherObjects))

			By("ending the other run with SIGTERM in mid-migration")
			other.Terminate()
			Expect(other.report(ctx, 2).Classes).To(HaveExactElements(And(
				goThrough(storage.Replicated, "passed passed passed interrupted skipped skipped skipped skipped passed"), explain("migrate", "berth-verify-"))))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("prints a table with each cause, and goes on past the classes that fail", func(ctx context.Context) {
			DeferCleanup(theLab.Management.Platform.FailProvisioning(storage.Replicated, "the pool is full"))
			create(ctx, management, storage.CephClass("ceph-nowhere", storagev1.VolumeBindingWaitForFirstConsumer, "zone-z"))
			classLike(ctx, storage.ZoneB, "ceph-fixed", func(class *storagev1.StorageClass) { class.AllowVolumeExpansion = nil })
			spare := &corev1.Node{ObjectMeta: named("", hosts.Name(hosts.ZoneB, 2))}
			edit(ctx, management, spare, func(host *corev1.Node) { host.Spec.Unschedulable = true })
			DeferCleanup(func(ctx context.Context) {
				edit(ctx, management, spare, func(host *corev1.Node) { host.Spec.Unschedulable = false })
			})

			v := s.startVerify("-o", "table", "--retries=1", "--class=ceph-nowhere,ceph-fixed,"+storage.Replicated)
			Expect(v.end(ctx, 1)).To(And(
				MatchRegexp(`CLASS +ZONE +PROVISION +BOOT +ATTACH +MIGRATE +EXPAND +SNAPSHOT +RESTORE +DETACH +CLEANUP\n`),
				MatchRegexp(`ceph-fixed +zone-b( +passed){3}( +skipped){2}( +passed){4}\n`),
				MatchRegexp(`replicated +- +failed( +skipped){7} +passed\n`),
				MatchRegexp(`replicated +provision +failed .*the pool is full`),
				MatchRegexp(`ceph-nowhere +provision +failed +no host in zone-z`),
				MatchRegexp(`ceph-fixed +migrate +skipped .*no host but `+hosts.Name(hosts.ZoneB, 1)),
				MatchRegexp(`ceph-fixed +expand +skipped .*does not allow expansion`),
			))
			Expect(string(v.Err.Contents())).To(And(ContainSubstring("replicated: provision is tried again"), ContainSubstring("2 of 3 classes failed")))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("reports a failed migration and an expansion that no guest sees, and takes the other steps", func(ctx context.Context) {
			useGates(ctx, virt.HotplugVolumes)
			reportVersion := func(ctx context.Context, version string) {
				kubevirt := must(reread(management, &kubevirtv1.KubeVirt{ObjectMeta: named(virt.Namespace, virt.Name)})(ctx))
				edit(ctx, management, kubevirt, func(kubevirt *kubevirtv1.KubeVirt) { kubevirt.Status.ObservedKubeVirtVersion = version })
			}
			reportVersion(ctx, "v1.8.1")
			DeferCleanup(reportVersion, virt.Version)
			v := stalled(ctx, storage.ZoneA, func(vm client.ObjectKey) {
				DeferCleanup(theLab.Management.Simulator().FailMigration(vm, "the migration network is down"))
			})
			Expect(v.report(ctx, 1).Classes).To(HaveExactElements(And(HaveField("Result", "failed"),
				goThrough(storage.ZoneA, "passed passed passed failed failed passed passed passed passed"),
				explain("migrate", "the migration network is down"), explain("expand", "add ExpandDisks"))))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("does not take a guest that crashed and came back for one that migrated", func(ctx context.Context) {
			v := migrating(ctx, storage.ZoneA)
			Expect(theLab.Management.Platform.Crash(ctx, v.firstVM(ctx))).To(Succeed())
			Expect(v.report(ctx, 1).Classes).To(HaveExactElements(HaveField("Steps", ContainElement(And(HaveField("Name", "migrate"), HaveField("Result", "failed"))))))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("names the quota that keeps the VM from booting", func(ctx context.Context) {
			quota := &corev1.ResourceQuota{ObjectMeta: named(s.namespace, "full"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: {}}}}
			create(ctx, management, quota)
			Eventually(ctx, reread(management, quota)).Should(HaveField("Status.Used", HaveKey(corev1.ResourcePods)))
			Expect(s.startVerify("--class", storage.ZoneA, "--retries=0").report(ctx, 1).Classes).To(HaveExactElements(And(
				goThrough(storage.ZoneA, "skipped failed skipped skipped skipped skipped skipped skipped passed"), explain("boot", "exceeded quota: full"))))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("names the missing hot-plug gate", func(ctx context.Context) {
			useGates(ctx)
			Expect(s.startVerify("--class", storage.Replicated).report(ctx, 1).Classes).To(HaveExactElements(And(
				goThrough(storage.Replicated, "passed passed failed skipped skipped skipped skipped skipped passed"), explain("attach", "HotplugVolumes"))))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("follows a StorageBridge's rules, and tries a withheld class only if it is named", func(ctx context.Context) {
			bridge := filepath.Join(GinkgoT().TempDir(), "bridge.yaml")
			Expect(os.WriteFile(bridge, []byte(`{apiVersion: `+infrav1.GroupVersion.String()+`, kind: StorageBridge, metadata: {name: b}, `+
				`spec: {clusterName: c, include: [ceph-zone-c, local], overrides: [{infraClass: ceph-zone-c, bus: virtio}]}}`), 0o600)).To(Succeed())
			ruled, local := s.startVerify("--bridge", bridge), s.startVerify("--class", storage.NodeLocal)

			Expect(ruled.report(ctx, 0).Classes).To(HaveExactElements(And(goThrough(storage.ZoneC, everyStepPassed), explain("attach", "virtio"))))
			r := local.report(ctx, 0)
			Expect(r.Classes).To(HaveExactElements(goThrough(storage.NodeLocal, "passed passed passed skipped passed skipped skipped passed passed")))
			Expect(r.Withheld).To(ConsistOf(HaveField("Reason", "NodeLocal")))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("cleans up after a timeout", func(ctx context.Context) {
			DeferCleanup(theLab.Management.Platform.FailProvisioning(storage.Replicated, "never"))
			Expect(s.startVerify("--class", storage.Replicated, "--timeout=300ms").report(ctx, 1).Classes).To(HaveExactElements(And(
				goThrough(storage.Replicated, "failed skipped skipped skipped skipped skipped skipped skipped passed"), explain("provision", "not done within 300ms: "))))
			Expect(s.contents(ctx)).To(BeEmpty())
		})

		It("names what would not go, with its finalizer and the command that removes it", func(ctx context.Context) {
			v := migrating(ctx, storage.ZoneA, "--cleanup-timeout=1ms")
			vm := must(s.vm(v.firstVM(ctx).Name)(ctx))
			const hold = "example.com/backup"
			edit(ctx, management, vm, func(vm *kubevirtv1.VirtualMachine) { vm.Finalizers = append(vm.Finalizers, hold) })
			v.Signal(syscall.SIGHUP)

			r := v.report(ctx, 1)
			Expect(r.Classes).To(HaveExactElements(explain("cleanup", hold)))
			Expect(r.Leftovers).To(ContainElements(HaveField("Object", "virtualmachine/"+vm.Name), HaveField("Object", "datavolume/"+vm.Name+"-volume")))
			edit(ctx, management, vm, func(vm *kubevirtv1.VirtualMachine) { vm.Finalizers = nil })
			for _, left := range r.Leftovers {
				paste(ctx, left.Command)
			}
			Eventually(ctx, s.contents).Should(BeEmpty())
		})

		Describe("with the policy Retain", func() {
			const retaining = "ceph-retaining"
			BeforeEach(func(ctx context.Context) {
				classLike(ctx, storage.ZoneA, retaining, func(class *storagev1.StorageClass) { class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain) })
				snapshots := must(reread(management, &snapshotv1.VolumeSnapshotClass{ObjectMeta: named("", "ceph")})(ctx))
				setPolicy := func(ctx context.Context, policy snapshotv1.DeletionPolicy) {
					edit(ctx, management, snapshots, func(class *snapshotv1.VolumeSnapshotClass) { class.DeletionPolicy = policy })
				}
				setPolicy(ctx, snapshotv1.VolumeSnapshotContentRetain)
				DeferCleanup(setPolicy, snapshotv1.VolumeSnapshotContentDelete)
			})

			It("removes the storage if it may, makes none if it may not, and leaves some only on request", func(ctx context.Context) {
				berth := s.credential(ctx, credentials.ForManager())
				permitted, careful := s.startVerify("--class", retaining), s.startVerify(berth, "--class", retaining, "--class", storage.ZoneB)
				Expect(permitted.report(ctx, 0).Classes).To(HaveExactElements(goThrough(retaining, everyStepPassed)))
				Expect(careful.report(ctx, 2).Classes).To(HaveEach(HaveField("Result", "incomplete")))
				Expect(careful.report(ctx, 2).Classes).To(HaveExactElements(
					And(goThrough(retaining, strings.Repeat("skipped ", 8)+"passed"), explain("provision", "may not patch persistentvolumes")),
					And(goThrough(storage.ZoneB, "passed passed passed passed passed skipped skipped passed passed"), explain("snapshot", "volumesnapshotcontents")),
				))
				Expect(s.contents(ctx)).To(BeEmpty())

				r := s.startVerify(berth, "--class", retaining, "--allow-leftovers").report(ctx, 0)
				Expect(r.Classes).To(HaveExactElements(goThrough(retaining, strings.Repeat("passed ", 8)+"skipped")))
				Expect(s.contents(ctx)).To(HaveLen(3), "two volumes and a snapshot's content")
				Expect(r.Leftovers).To(HaveLen(3))
				for _, left := range r.Leftovers {
					paste(ctx, left.Command)
				}
				Eventually(ctx, s.contents).Should(BeEmpty())
			})

			It("prints at its start the command that removes all of a run that is killed", func(ctx context.Context) {
				v := migrating(ctx, retaining)
				claim := must(s.claim(v.firstVM(ctx).Name + "-volume")(ctx))
				Eventually(ctx, reread(management, &corev1.PersistentVolume{ObjectMeta: named("", claim.Spec.VolumeName)})).
					Should(HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimDelete))
				<-v.Kill().Exited

				_, command, _ := strings.Cut(string(v.Err.Contents()), "should it be killed, run: ")
				command, _, _ = strings.Cut(command, "\n")
				paste(ctx, command)
				Eventually(ctx, s.contents).Should(BeEmpty())
			})
		})

		It("names a missing permission before it makes anything", func(ctx context.Context) {
			permissions := credentials.ForManager()
			permissions.Namespaced = slices.DeleteFunc(permissions.Namespaced, func(rule rbacv1.PolicyRule) bool {
				return slices.Contains(rule.Resources, "virtualmachineinstancemigrations")
			})
			v := s.startVerify(s.credential(ctx, permissions))
			Expect(v.end(ctx, 2)).To(BeEmpty())
			Expect(string(v.Err.Contents())).To(And(HavePrefix("berth: nothing was tried"),
				ContainSubstring("may not: get, list, watch virtualmachineinstancemigrations.kubevirt.io; create, delete virtualmachineinstancemigrations.kubevirt.io")))
		})

		It("refuses bad input with its cause, and makes nothing", func(ctx context.Context) {
			for flag, cause := range map[string]string{
				"--namespace=":         "with -n",
				"--namespace=Not_One":  "is not a namespace",
				"--namespace=absent":   `namespaces "absent" not found`,
				"--class=absent":       `no StorageClass "absent"; there are: `,
				"--class=":             "names no class",
				"--output=yaml":        "use table or json",
				"--image=":             "--image",
				"--memory=256":         "give it a unit",
				"--memory=much":        "--memory",
				"--size=1G":            "whole number of Mi",
				"--size=-1Gi":          "whole number of Mi",
				"--timeout=0":          "more than 0",
				"--retries=-1":         "--retries",
				"--parallel=0":         "--parallel",
				"--bridge=absent.yaml": "absent.yaml",
				"replicated":           "put --class before",
			} {
				v := s.startVerify(flag)
				Expect(v.end(ctx, 2)).To(BeEmpty(), flag)
				Expect(string(v.Err.Contents())).To(And(HavePrefix("berth: "), ContainSubstring(cause)), flag)
			}
			Expect(s.contents(ctx)).To(BeEmpty())
		})
	})
})
