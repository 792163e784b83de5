package sim_test

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func (f *fixture) evict(vmi *kubevirtv1.VirtualMachineInstance, options ...client.SubResourceCreateOption) error {
	launcher := &corev1.Pod{ObjectMeta: f.meta(virt.ActiveLauncherName(vmi))}
	return cluster.Client.SubResource("eviction").Create(f.ctx, launcher, &policyv1.Eviction{}, options...)
}

func TestEvictionFollowsTheStrategy(t *testing.T) {
	restarts := func(f *fixture, vmi *kubevirtv1.VirtualMachineInstance) {
		f.Expect(f.evict(vmi)).To(Succeed())
		f.awaitSuccessor(vmi)
	}
	migrates := func(f *fixture, vmi *kubevirtv1.VirtualMachineInstance) {
		f.Expect(f.evict(vmi)).To(beRefused(http.StatusTooManyRequests, "Eviction triggered evacuation"))
		f.Eventually(f.vmi("vm")).Should(And(HaveField("UID", vmi.UID), HaveField("IsMarkedForEviction()", false),
			HaveField("Status.NodeName", Not(Equal(vmi.Status.NodeName)))))
	}
	blocks := func(f *fixture, vmi *kubevirtv1.VirtualMachineInstance) {
		f.Expect(f.evict(vmi)).To(beRefused(http.StatusTooManyRequests, "is not live-migratable"))
		f.Expect(f.vmi("vm")()).To(HaveField("IsMarkedForEviction()", false))
	}
	isMarked := func(f *fixture, vmi *kubevirtv1.VirtualMachineInstance) {
		f.Expect(f.evict(vmi, client.DryRunAll)).To(beRefused(http.StatusTooManyRequests, "Eviction triggered evacuation"))
		f.Expect(f.vmi("vm")()).To(HaveField("IsMarkedForEviction()", false))
		f.Expect(f.evict(vmi)).To(beRefused(http.StatusTooManyRequests, "Eviction triggered evacuation"))
		f.Expect(f.evict(vmi)).To(beRefused(http.StatusTooManyRequests, "Evacuation in progress"))
		f.Consistently(f.vmi("vm")).Should(HaveField("Status.EvacuationNodeName", vmi.Status.NodeName))
	}
	for _, c := range []struct {
		strategy kubevirtv1.EvictionStrategy
		class    string
		expect   func(*fixture, *kubevirtv1.VirtualMachineInstance)
	}{
		{kubevirtv1.EvictionStrategyNone, storage.Replicated, restarts},
		{kubevirtv1.EvictionStrategyLiveMigrate, storage.Replicated, migrates},
		{kubevirtv1.EvictionStrategyLiveMigrate, storage.SingleWriter, blocks},
		{kubevirtv1.EvictionStrategyLiveMigrateIfPossible, storage.Replicated, migrates},
		{kubevirtv1.EvictionStrategyLiveMigrateIfPossible, storage.SingleWriter, restarts},
		{kubevirtv1.EvictionStrategyExternal, storage.Replicated, isMarked},
		{kubevirtv1.EvictionStrategyExternal, storage.SingleWriter, isMarked},
	} {
		t.Run(fmt.Sprintf("%s on %s", c.strategy, c.class), func(t *testing.T) {
			f := parallel(t)
			vm := f.newVM("vm", c.class)
			vm.Spec.Template.Spec.EvictionStrategy = &c.strategy
			c.expect(f, f.boot(vm))
		})
	}
}

func TestAFailedEvacuationIsTriedAgain(t *testing.T) {
	f := parallel(t)
	vm := f.newVM("vm", "")
	vm.Spec.Template.Spec.EvictionStrategy = new(kubevirtv1.EvictionStrategyLiveMigrate)
	vmi := f.boot(vm)
	mend := simulator.FailMigration(f.key("vm"), "no convergence")
	f.Expect(f.evict(vmi)).To(beRefused(http.StatusTooManyRequests, "Eviction triggered evacuation"))
	f.Eventually(f.vmi("vm")).Should(HaveField("Status.MigrationState", HaveValue(HaveField("Failed", true))))
	mend()
	f.Eventually(f.vmi("vm")).Should(HaveField("Status.NodeName", Not(Equal(vmi.Status.NodeName))))
}

func TestKubectlDrainEmptiesAHostWithoutARestart(t *testing.T) {
	f := serial(t)
	kubectl := func(args ...string) {
		t.Helper()
		args = append([]string{"--kubeconfig", cluster.Kubeconfig, "--cache-dir", t.TempDir()}, args...)
		output, err := exec.CommandContext(context.WithoutCancel(f.ctx), controlplane.Tool("kubectl"), args...).CombinedOutput()
		f.Expect(err).NotTo(HaveOccurred(), string(output))
	}
	f.provision(f.blank("data", ""))
	vm := f.newVM("vm", storage.ZoneB)
	vm.Spec.Template.Spec.EvictionStrategy = new(kubevirtv1.EvictionStrategyLiveMigrate)
	before := f.boot(vm)
	f.attach("data")

	defer kubectl("uncordon", before.Status.NodeName)
	kubectl("drain", before.Status.NodeName, "--delete-emptydir-data", "--timeout=2m", "--pod-selector", kubevirtv1.CreatedByLabel+"="+string(before.UID))

	after := f.awaitReady("vm")
	f.Expect(after).To(And(HaveField("UID", before.UID), haveVolume("data", kubevirtv1.VolumeReady)))
	f.Expect(after.Status.NodeName).To(And(HavePrefix("host-"+hosts.ZoneB), Not(Equal(before.Status.NodeName))))
	f.Eventually(f.pods).Should(And(HaveLen(2), HaveEach(HaveField("Spec.NodeName", after.Status.NodeName))))
}
