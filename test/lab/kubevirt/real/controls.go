package real

import (
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	kubevirtv1 "kubevirt.io/api/core/v1"
	migrationsv1 "kubevirt.io/api/migrations/v1alpha1"
	kubevirtclient "kubevirt.io/client-go/kubevirt"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const heldLabel = "lab.berth.cluster.x-k8s.io/held"

// SetFeatureGates replaces the KubeVirt object's feature gates, and waits for the operator.
func (p *Platform) SetFeatureGates(ctx context.Context, gates ...string) error {
	if err := virt.SetFeatureGates(ctx, p.client, gates); err != nil {
		return err
	}
	return p.awaitKubeVirt(ctx)
}

// ResetFeatureGates undoes SetFeatureGates.
func (p *Platform) ResetFeatureGates(ctx context.Context) error {
	return p.SetFeatureGates(ctx, virt.DefaultGates()...)
}

// Crash kills a VM's launcher, so that its VMI fails.
func (p *Platform) Crash(ctx context.Context, vm client.ObjectKey) error {
	var vmi kubevirtv1.VirtualMachineInstance
	if err := p.client.Get(ctx, vm, &vmi); err != nil {
		return err
	}
	launcher, err := p.launcher(ctx, &vmi)
	if err != nil {
		return err
	}
	return p.nodes[launcher.Spec.NodeName].Kill(ctx, launcher)
}

// launcher returns the Pod that the guest runs in.
func (p *Platform) launcher(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) (*corev1.Pod, error) {
	var pods corev1.PodList
	if err := p.client.List(ctx, &pods, client.InNamespace(vmi.Namespace), client.MatchingLabels{kubevirtv1.CreatedByLabel: string(vmi.UID)},
		client.MatchingFields{"spec.nodeName": vmi.Status.NodeName, "status.phase": string(corev1.PodRunning)}); err != nil {
		return nil, err
	}
	if len(pods.Items) != 1 {
		return nil, fmt.Errorf("VMI %s has %d running launchers on its host", vmi.Name, len(pods.Items))
	}
	return &pods.Items[0], nil
}

// HoldMigration keeps the migrations of a running small guest from converging, until the returned function is called.
// It allows them the least bandwidth that libvirt can, which is less than that guest's memory changes by.
func (p *Platform) HoldMigration(vm client.ObjectKey) (release func()) {
	name := "held-" + rand.String(8)
	policies := kubevirtclient.NewForConfigOrDie(p.server.Config).MigrationsV1alpha1().MigrationPolicies()
	p.check(p.client.Patch(p.life, &kubevirtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: vm.Name}},
		client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, heldLabel, name))))
	_, err := policies.Create(p.life, &migrationsv1.MigrationPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: migrationsv1.MigrationPolicySpec{
		Selectors:               &migrationsv1.Selectors{VirtualMachineInstanceSelector: migrationsv1.LabelSelector{heldLabel: name}},
		BandwidthPerMigration:   new(resource.MustParse("1Mi")),
		CompletionTimeoutPerGiB: new(int64(Timeout.Seconds())),
	}}, metav1.CreateOptions{})
	p.check(err)
	return sync.OnceFunc(func() {
		p.check(policies.Delete(p.life, name, metav1.DeleteOptions{}))
		p.background("releasing a migration", func(ctx context.Context) error {
			return await(ctx, func() error { return p.hasten(ctx, vm, name) })
		})
	})
}

// hasten lifts the bandwidth of a migration that has taken up the policy. It fails until that migration has ended, as
// one that has yet to start would set the limit again.
func (p *Platform) hasten(ctx context.Context, vm client.ObjectKey, policy string) error {
	var vmi kubevirtv1.VirtualMachineInstance
	if err := p.client.Get(ctx, vm, &vmi); err != nil {
		return client.IgnoreNotFound(err)
	}
	state := vmi.Status.MigrationState
	if vmi.IsFinal() || state == nil || state.EndTimestamp != nil || state.MigrationPolicyName == nil || *state.MigrationPolicyName != policy {
		return nil
	}
	launcher, err := p.launcher(ctx, &vmi)
	if err != nil {
		return err
	}
	_, err = p.nodes[launcher.Spec.NodeName].Exec(ctx, launcher, "virsh", "--connect=qemu+unix:///session?socket=/var/run/libvirt/virtqemud-sock",
		"migrate-setspeed", vm.Namespace+"_"+vm.Name, "1024")
	return errors.Join(err, fmt.Errorf("the migration of %s has not ended", vm))
}

func (p *Platform) check(err error) {
	if err != nil {
		p.fail(err)
	}
}
