package real

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	sdkapi "kubevirt.io/controller-lifecycle-operator-sdk/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// Timeout bounds a wait that fails. An emulated worker alone takes minutes to boot on a busy machine.
const Timeout = 15 * time.Minute

var (
	onHosts        = map[string]string{hosts.Label: "true"}
	onControlPlane = map[string]string{controlPlaneRole: ""}
	// withoutKVM keeps KubeVirt's node labeller from making itself a /dev/kvm, which it does where the kernel lists one.
	withoutKVM = kubevirtv1.CustomizeComponentsPatch{
		ResourceType: "DaemonSet", ResourceName: "virt-handler", Type: kubevirtv1.StrategicMergePatchType,
		Patch: `{"spec": {"template": {"spec": {"initContainers": [{"name": "virt-launcher", "env": [{"name": "HYPERVISOR_DEVICE", "value": "none"}]}]}}}}`,
	}
)

// release is the contents of Options.Release.
type release struct {
	kubevirt, cdi []byte
	archives      []string
}

func readRelease(dir string) (r release, err error) {
	if r.kubevirt, err = os.ReadFile(filepath.Join(dir, "kubevirt-operator.yaml")); err != nil {
		return r, err
	}
	if r.cdi, err = os.ReadFile(filepath.Join(dir, "cdi-operator.yaml")); err != nil {
		return r, err
	}
	r.archives, err = archivesIn(dir)
	return r, err
}

// installOperator applies a release's manifest, runs one copy of its operator, and creates the object that it acts on.
func (p *Platform) installOperator(ctx context.Context, manifest []byte, operator metav1.ObjectMeta, obj client.Object) error {
	if err := testenv.Apply(ctx, p.client, manifest); err != nil {
		return err
	}
	if err := p.client.Patch(ctx, &appsv1.Deployment{ObjectMeta: operator}, client.RawPatch(types.MergePatchType, fmt.Appendf(nil,
		`{"spec": {"replicas": 1, "template": {"spec": {"nodeSelector": {%[1]q: ""}, "tolerations": [{"key": %[1]q, "operator": "Exists"}]}}}}`, controlPlaneRole,
	))); err != nil {
		return err
	}
	return await(ctx, func() error { return p.client.Create(ctx, obj) }) // Its CRD is new.
}

func (p *Platform) installKubeVirt(ctx context.Context, manifest []byte) error {
	kubevirt := &kubevirtv1.KubeVirt{ObjectMeta: metav1.ObjectMeta{Namespace: virt.Namespace, Name: virt.Name}, Spec: kubevirtv1.KubeVirtSpec{
		Infra:     &kubevirtv1.ComponentConfig{Replicas: new(uint8(1))},
		Workloads: &kubevirtv1.ComponentConfig{NodePlacement: &kubevirtv1.NodePlacement{NodeSelector: onHosts}},
		Configuration: kubevirtv1.KubeVirtConfiguration{
			// The hosts share one machine's cores, so a VM asks for little of them.
			DeveloperConfiguration:        &kubevirtv1.DeveloperConfiguration{FeatureGates: virt.DefaultGates(), UseEmulation: !p.options.KVM, CPUAllocationRatio: 40},
			CommonInstancetypesDeployment: &kubevirtv1.CommonInstancetypesDeployment{Enabled: new(false)},
			// A shared filesystem here is one XFS that both hosts mount, which libvirt takes for a local one.
			MigrationConfiguration: &kubevirtv1.MigrationConfiguration{UnsafeMigrationOverride: new(true)},
		},
	}}
	if !p.options.KVM {
		kubevirt.Spec.CustomizeComponents.Patches = []kubevirtv1.CustomizeComponentsPatch{withoutKVM}
	}
	if err := p.installOperator(ctx, manifest, metav1.ObjectMeta{Namespace: virt.Namespace, Name: "virt-operator"}, kubevirt); err != nil {
		return err
	}
	return errors.Join(p.awaitKubeVirt(ctx), p.awaitHosts(ctx))
}

// awaitKubeVirt waits until the operator has carried out the KubeVirt object as it is now.
func (p *Platform) awaitKubeVirt(ctx context.Context) error {
	return await(ctx, func() error {
		var kubevirt kubevirtv1.KubeVirt
		if err := p.client.Get(ctx, client.ObjectKey{Namespace: virt.Namespace, Name: virt.Name}, &kubevirt); err != nil {
			return err
		}
		status := kubevirt.Status
		for _, condition := range status.Conditions {
			if condition.Type == kubevirtv1.KubeVirtConditionAvailable && condition.Reason == "AllComponentsReady" &&
				status.ObservedGeneration != nil && *status.ObservedGeneration == kubevirt.Generation {
				return nil
			}
		}
		return fmt.Errorf("KubeVirt is not available: %+v", status.Conditions)
	})
}

func (p *Platform) awaitHosts(ctx context.Context) error {
	return await(ctx, func() error {
		nodes, err := hosts.List(ctx, p.client)
		for _, host := range nodes {
			if host.Labels[kubevirtv1.NodeSchedulable] != "true" {
				return fmt.Errorf("virt-handler has not made host %s schedulable", host.Name)
			}
		}
		return err
	})
}

func (p *Platform) installCDI(ctx context.Context, manifest []byte) error {
	cdi := &cdiv1.CDI{ObjectMeta: metav1.ObjectMeta{Name: "cdi"}, Spec: cdiv1.CDISpec{
		Config:    &cdiv1.CDIConfigSpec{FeatureGates: []string{"HonorWaitForFirstConsumer"}},
		Workloads: sdkapi.NodePlacement{NodeSelector: onHosts},
		Infra: cdiv1.ComponentConfig{NodePlacement: sdkapi.NodePlacement{
			NodeSelector: onControlPlane, Tolerations: []corev1.Toleration{{Key: controlPlaneRole, Operator: corev1.TolerationOpExists}},
		}},
	}}
	if err := p.installOperator(ctx, manifest, metav1.ObjectMeta{Namespace: "cdi", Name: "cdi-operator"}, cdi); err != nil {
		return err
	}
	return await(ctx, func() error {
		err := p.client.Get(ctx, client.ObjectKeyFromObject(cdi), cdi)
		if err == nil && cdi.Status.Phase != sdkapi.PhaseDeployed {
			err = fmt.Errorf("CDI is not deployed: %+v", cdi.Status.Conditions)
		}
		return err
	})
}

// await waits until check passes, and otherwise fails with its last word.
func await(ctx context.Context, check func() error) (last error) {
	if err := wait.PollUntilContextTimeout(ctx, time.Second, Timeout, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}); err != nil {
		return fmt.Errorf("%w: %w", err, last)
	}
	return nil
}
