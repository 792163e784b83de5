package vmi

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const reasonDomainFailed = "Synchronizing with the Domain failed."

// launch creates the launcher once the boot disks are ready. Disks that wait for a consumer first get a stand-in for it.
func (c *Controller) launch(ctx context.Context, in *instance) error {
	in.setPhase(kubevirtv1.Pending)
	ready, needsConsumer := true, false
	for _, volume := range in.Spec.Volumes {
		backing, isClaim := in.backings[volume.Name]
		if !isClaim || virt.Hotpluggable(volume) {
			continue
		}
		if backing.Claim == nil {
			return &syncError{virt.ReasonClaimNotFound, fmt.Sprintf("PVC %s/%s does not exist, waiting for it to appear", in.Namespace, virt.ClaimName(volume))}
		}
		ready, needsConsumer = ready && backing.Usable(), needsConsumer || backing.NeedsConsumer()
	}
	standIn := virt.Launcher(in.VirtualMachineInstance, virt.LauncherName(in.VirtualMachineInstance, "provisioning"))
	standIn.Annotations[kubevirtv1.EphemeralProvisioningObject] = "true"
	switch existing := in.pod(standIn.Name); {
	case existing != nil && ready:
		return loop.Delete(ctx, c.Client, existing)
	case existing != nil:
		in.reportScheduling(existing)
		return nil
	case needsConsumer:
		virt.SetCondition(in.VirtualMachineInstance, kubevirtv1.VirtualMachineInstanceProvisioning, true, "", "")
		return c.createPod(ctx, standIn)
	case !ready:
		return nil
	}
	if err := c.createPod(ctx, virt.Launcher(in.VirtualMachineInstance, virt.LauncherName(in.VirtualMachineInstance, ""))); err != nil {
		return err
	}
	virt.RemoveCondition(in.VirtualMachineInstance, kubevirtv1.VirtualMachineInstanceProvisioning)
	in.setPhase(kubevirtv1.Scheduling)
	return nil
}

func (c *Controller) createPod(ctx context.Context, pod *corev1.Pod) error {
	if err := loop.Create(ctx, c.Client, pod); err != nil {
		return &syncError{"FailedCreate", "failed to create virtual machine pod: " + err.Error()}
	}
	return nil
}

func (in *instance) reportScheduling(pod *corev1.Pod) {
	if refusal := hosts.Unschedulable(pod); refusal != nil {
		virt.SetCondition(in.VirtualMachineInstance, virt.PodScheduled, false, refusal.Reason, refusal.Message)
	} else {
		virt.RemoveCondition(in.VirtualMachineInstance, virt.PodScheduled)
	}
}

func (in *instance) awaitHost() {
	in.reportScheduling(in.launcher)
	if hosts.Running(in.launcher) {
		in.Status.NodeName = in.launcher.Spec.NodeName
		metav1.SetMetaDataLabel(&in.ObjectMeta, kubevirtv1.NodeNameLabel, in.Status.NodeName)
		in.setPhase(kubevirtv1.Scheduled)
	}
}

// boot starts the guest once it has its hot-plugged volumes and its user data.
func (c *Controller) boot(ctx context.Context, in *instance) (time.Duration, error) {
	if err := c.syncVolumes(ctx, in); err != nil {
		return 0, err
	}
	for _, volume := range virt.Hotplugged(&in.Spec) {
		if !inGuest(virt.FindVolumeStatus(in.VirtualMachineInstance, volume.Name).Phase) {
			return 0, nil
		}
	}
	if left := c.boots.Left(in.UID, c.BootDelay); left > 0 {
		return left, nil
	}
	if err := c.checkUserData(ctx, in); err != nil {
		return 0, err
	}
	in.setPhase(kubevirtv1.Running)
	in.layOutPorts()
	c.connect(in)
	in.followLauncher()
	in.reportMigratable()
	virt.SetCondition(in.VirtualMachineInstance, kubevirtv1.VirtualMachineInstanceAgentConnected, true, "", "")
	return 0, nil
}

func (c *Controller) checkUserData(ctx context.Context, in *instance) error {
	for _, volume := range in.Spec.Volumes {
		name := virt.UserDataSecret(volume)
		if name == "" {
			continue
		}
		var secret corev1.Secret
		if err := c.Live.Get(ctx, client.ObjectKey{Namespace: in.Namespace, Name: name}, &secret); err != nil {
			return err
		}
		if len(secret.Data["userdata"])+len(secret.Data["userData"]) == 0 {
			return &syncError{reasonDomainFailed, "no cloud-init data-source found at volume: " + volume.Name}
		}
	}
	return nil
}
