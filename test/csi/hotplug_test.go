package csi_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

type migrationPhase = kubevirtv1.VirtualMachineInstanceMigrationPhase

// withEssentialRulesOnly restarts the controller with a credential that has none of the optional permissions.
func (f *tenant) withEssentialRulesOnly() {
	f.options.InfraKubeconfig = f.credential(f.namespace, controller.EssentialInfraRules(), f.clusterRules)
	f.restartBehind(&wire{})
}

// migrateUpTo starts the worker's migration, and returns once that is held in the phase.
func (f *tenant) migrateUpTo(phase migrationPhase) (release func()) {
	f.t.Helper()
	release = sync.OnceFunc(simulator.HoldMigrationIn(f.key("worker"), phase))
	f.t.Cleanup(release)
	f.Eventually(func() error {
		return cluster.Client.Create(f.ctx, &kubevirtv1.VirtualMachineInstanceMigration{
			ObjectMeta: f.meta("move"), Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: "worker"},
		})
	}).Should(Succeed())
	f.awaitMigration(phase)
	return release
}

func (f *tenant) awaitMigration(phase migrationPhase) {
	f.t.Helper()
	f.Eventually(func() migrationPhase {
		return get(f, "move", &kubevirtv1.VirtualMachineInstanceMigration{}).Status.Phase
	}).Should(Equal(phase))
}

func (f *tenant) attach(class string, changes ...change) *csi.Volume {
	f.t.Helper()
	volume := f.create(class, changes...)
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	return volume
}

// restartWith changes the worker's spec, and returns the VMI that follows, in the phase.
func (f *tenant) restartWith(phase kubevirtv1.VirtualMachineInstancePhase, change func(*kubevirtv1.VirtualMachine)) *kubevirtv1.VirtualMachineInstance {
	f.t.Helper()
	vm, old := &kubevirtv1.VirtualMachine{}, get(f, "worker", &kubevirtv1.VirtualMachineInstance{})
	f.Eventually(func() []kubevirtv1.VirtualMachineVolumeRequest {
		return get(f, "worker", &kubevirtv1.VirtualMachine{}).Status.VolumeRequests
	}).Should(BeEmpty())
	f.edit("worker", vm, func() { change(vm) })
	f.Eventually(func() int64 { return get(f, "worker", &kubevirtv1.VirtualMachine{}).Status.ObservedGeneration }).Should(Equal(vm.Generation))
	f.Expect(f.vms().Restart(f.ctx, "worker", &kubevirtv1.RestartOptions{})).To(Succeed())
	f.Eventually(f.vmi).WithArguments("worker").Should(And(HaveField("UID", Not(Equal(old.UID))), HaveField("Status.Phase", phase)))
	return get(f, "worker", &kubevirtv1.VirtualMachineInstance{})
}

func beHeldOffBy(words string) OmegaMatcher { return failWith(codes.Unavailable, words) }

func TestAnAttachIsHeldOffFromTheMomentThatAMigrationHasATarget(t *testing.T) {
	for _, phase := range []migrationPhase{kubevirtv1.MigrationPending, kubevirtv1.MigrationScheduling, kubevirtv1.MigrationPreparingTarget} {
		t.Run(string(phase), func(t *testing.T) {
			f := parallel(t)
			f.boot("worker")
			f.attach(storage.Replicated)
			late := f.create(storage.Replicated)
			release := f.migrateUpTo(phase)
			f.Eventually(f.vmi).WithArguments("worker").Should(HaveField("Status.ActivePods", HaveLen(2)))

			f.Expect(f.publish(late, "worker")).To(beHeldOffBy("migration of VM worker"))
			f.Expect(f.mentions("worker", late)).To(BeEmpty())
			release()
			f.awaitMigration(kubevirtv1.MigrationSucceeded)
			f.Expect(f.publish(late, "worker")).To(Succeed())
		})
	}
}

func TestAMigrationInTheQueueHoldsOffNoAttach(t *testing.T) {
	f := serial(t)
	limit := func(value string) {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"configuration":{"migrations":{"parallelMigrationsPerCluster":`+value+`}}}}`))
		kubevirt := &kubevirtv1.KubeVirt{ObjectMeta: metav1.ObjectMeta{Namespace: virt.Namespace, Name: virt.Name}}
		f.Expect(cluster.Client.Patch(context.WithoutCancel(f.ctx), kubevirt, patch)).To(Succeed())
	}
	limit("0")
	defer limit("null")
	f.boot("worker")
	release := f.migrateUpTo(kubevirtv1.MigrationPending)
	volume := f.attach(storage.Replicated)

	release()
	limit("null")
	f.awaitMigration(kubevirtv1.MigrationSucceeded)
	f.Expect(f.mentions("worker", volume)).To(beAttached())
}

func TestAnAttachThatAMigrationOvertakesWithdraws(t *testing.T) {
	for name, c := range map[string]struct {
		earlier   int
		phase     migrationPhase
		essential bool
	}{
		"as the first volume":              {0, kubevirtv1.MigrationScheduling, false},
		"beside another":                   {1, kubevirtv1.MigrationScheduling, false},
		"also if only the VMI tells of it": {1, kubevirtv1.MigrationPreparingTarget, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			f.boot("worker")
			for range c.earlier {
				f.attach(storage.Replicated)
			}
			if c.essential {
				f.withEssentialRulesOnly()
			}
			underway, overtaken := make(chan struct{}), make(chan struct{})
			detain := sync.OnceFunc(func() {
				close(underway)
				select {
				case <-overtaken:
				case <-f.ctx.Done():
				}
			})
			f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
				if strings.HasSuffix(r.URL.Path, "/addvolume") {
					detain()
				}
				forward.ServeHTTP(w, r)
			}})
			late := f.create(storage.Replicated)
			attached := inBackground(func() error { return f.publish(late, "worker") })
			f.Eventually(underway).Should(BeClosed())
			release := f.migrateUpTo(c.phase)
			close(overtaken)

			f.Expect(<-attached).To(beHeldOffBy("migration of VM worker"))
			f.Expect(f.mentions("worker", late)).To(BeEmpty())
			release()
			f.awaitMigration(kubevirtv1.MigrationSucceeded)
			f.Expect(f.publish(late, "worker")).To(Succeed())
		})
	}
}

func TestADetachDoesNotWaitForAMigrationThatHasYetToFindAHost(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.attach(storage.Replicated)
	release := f.migrateUpTo(kubevirtv1.MigrationScheduling)
	f.Expect(f.unpublish(volume, "worker")).To(Succeed())
	release()
	f.awaitMigration(kubevirtv1.MigrationSucceeded)
}

func TestAVMIThatCannotStartGivesUpItsVolumes(t *testing.T) {
	underBothGates(t, func(f *tenant) {
		f.boot("other")
		for _, strategy := range []kubevirtv1.VirtualMachineRunStrategy{kubevirtv1.RunStrategyAlways, kubevirtv1.RunStrategyRerunOnFailure} {
			leaving, staying := f.attach(storage.Replicated), f.attach(storage.Replicated)
			f.restartWith(kubevirtv1.Scheduling, func(vm *kubevirtv1.VirtualMachine) {
				vm.Spec.RunStrategy = &strategy
				inZone("nowhere")(vm)
			})
			// The attacher repeats this attach, and starts no detach of the volume until it has an answer.
			f.Eventually(f.publish).WithArguments(leaving, "worker").Should(beHeldOffBy("VM worker to run"))
			f.Expect(f.unpublish(leaving, "worker")).To(Succeed())
			f.Expect(f.publish(leaving, "other")).To(Succeed())

			f.Eventually(f.mentions).WithArguments("worker", staying).Should(ContainElements("template", "instance"))
			f.Eventually(func() []kubevirtv1.VirtualMachineStateChangeRequest {
				return get(f, "worker", &kubevirtv1.VirtualMachine{}).Status.StateChangeRequests
			}).Should(BeEmpty())
			f.restartWith(kubevirtv1.Running, inZone(hosts.ZoneA))
		}
	})
}

func TestAVMThatAnUnreachableVolumeKeepsFromBootingBootsOnceThatIsDetached(t *testing.T) {
	f := parallel(t)
	f.boot("worker", inZone(hosts.ZoneA))
	volume := f.attach(storage.ZoneA, forWorkersIn(hosts.ZoneA))
	f.restartWith(kubevirtv1.Scheduled, inZone(hosts.ZoneB))
	f.Expect(f.unpublish(volume, "worker")).To(Succeed())
	f.Eventually(f.vmi).WithArguments("worker").Should(HaveField("Status.Phase", kubevirtv1.Running))
	f.Expect(f.mentions("worker", volume)).To(BeEmpty())
}

func TestADetachSaysWhyItCannotReplaceAVMI(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.attach(storage.Replicated)
	stuck := f.restartWith(kubevirtv1.Scheduling, inZone("nowhere"))
	f.withEssentialRulesOnly()
	detach := f.hurried(func(f *tenant) error { return f.unpublish(volume, "worker") })
	f.Eventually(detach).Should(failWith(codes.DeadlineExceeded, "virtualmachines/restart"))

	vm := &kubevirtv1.VirtualMachine{}
	f.edit("worker", vm, func() { vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyOnce) })
	f.Eventually(detach).Should(failWith(codes.DeadlineExceeded, "run strategy Once"))
	f.Expect(f.vmi("worker")).To(HaveField("UID", stuck.UID))

	f.edit("worker", vm, func() { vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyAlways) })
	f.options.InfraKubeconfig = f.credential(f.namespace, controller.InfraRules(), f.clusterRules)
	f.restartBehind(&wire{})
	f.Expect(f.unpublish(volume, "worker")).To(Succeed())
}

// small makes a worker one with four ports for virtio disks.
func small(vm *kubevirtv1.VirtualMachine) {
	vm.Spec.Template.Spec.Domain.Memory.Guest = new(resource.MustParse("1Gi"))
}

func TestOfManyVirtioVolumesAtOnceThoseWithoutAPortAreNeverPlugged(t *testing.T) {
	f, w := parallel(t), &wire{}
	f.boot("worker", small)
	f.restartBehind(w)
	var volumes, attached, refused []*csi.Volume
	for range 6 {
		volumes = append(volumes, f.create(storage.Replicated, onBus(driver.BusVirtio)))
	}
	var results []<-chan error
	for _, volume := range volumes {
		results = append(results, inBackground(func() error { return f.publish(volume, "worker") }))
	}
	for i, result := range results {
		if err := <-result; err != nil {
			f.Expect(err).To(failWith(codes.ResourceExhausted, "4 virtio disks"))
			refused = append(refused, volumes[i])
		} else {
			attached = append(attached, volumes[i])
		}
	}
	f.Expect(refused).To(HaveLen(2))
	f.Expect(w.drain()).NotTo(ContainElement(HaveSuffix("/removevolume")))
	f.attach(storage.Replicated)

	f.Expect(f.unpublish(attached[0], "worker")).To(Succeed())
	f.Expect(f.publish(refused[0], "worker")).To(Succeed())
}

func TestAVirtioDiskThatFindsNoPortIsWithdrawnForTheSakeOfTheOthers(t *testing.T) {
	f := parallel(t)
	f.boot("worker", func(vm *kubevirtv1.VirtualMachine) {
		vm.Spec.Template.ObjectMeta.Annotations = map[string]string{kubevirtv1.PlacePCIDevicesOnRootComplex: "true"}
	})
	excess, scsi := f.create(storage.Replicated, onBus(driver.BusVirtio)), f.create(storage.Replicated)
	request := legacyAttachment(excess)
	request.Disk.Disk.Bus = kubevirtv1.DiskBusVirtio
	f.Expect(f.vms().AddVolume(f.ctx, "worker", request)).To(Succeed())
	f.Eventually(f.mentions).WithArguments("worker", excess).Should(ContainElement("MountedToPod"))
	f.Eventually(f.hurried(func(f *tenant) error { return f.publish(scsi, "worker") })).Should(failWith(codes.DeadlineExceeded, "No more available PCI slots"))

	f.Expect(f.publish(excess, "worker")).To(failWith(codes.ResourceExhausted, "No more available PCI slots"))
	f.Expect(f.mentions("worker", excess)).To(BeEmpty())
	f.Expect(f.publish(scsi, "worker")).To(Succeed())
}

func TestAVMWithHotplugDisabledIsRefusedAVolume(t *testing.T) {
	f := parallel(t)
	f.boot("worker", func(vm *kubevirtv1.VirtualMachine) { vm.Spec.Template.Spec.Domain.Devices.DisableHotplug = true })
	volume := f.create(storage.Replicated)
	f.Expect(f.publish(volume, "worker")).To(failWith(codes.FailedPrecondition, "disableHotplug"))
	f.Expect(f.mentions("worker", volume)).To(BeEmpty())
}

func TestAWaitNamesTheStrategyThatKeepsVolumeChangesFromTheVMI(t *testing.T) {
	f := serial(t)
	f.useGates(virt.DeclarativeHotplugVolumes)
	f.boot("worker")
	coming, going := f.create(storage.Replicated), f.attach(storage.Replicated)
	vm := &kubevirtv1.VirtualMachine{}
	f.edit("worker", vm, func() { vm.Spec.UpdateVolumesStrategy = new(kubevirtv1.UpdateVolumesStrategyMigration) })
	f.Eventually(f.hurried(func(f *tenant) error { return f.publish(coming, "worker") })).Should(failWith(codes.DeadlineExceeded, "updateVolumesStrategy"))
	f.Eventually(f.hurried(func(f *tenant) error { return f.unpublish(going, "worker") })).Should(failWith(codes.DeadlineExceeded, "updateVolumesStrategy"))

	f.edit("worker", vm, func() { vm.Spec.UpdateVolumesStrategy = nil })
	f.Expect(f.publish(coming, "worker")).To(Succeed())
	f.Expect(f.unpublish(going, "worker")).To(Succeed())
}
