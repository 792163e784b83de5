package vms

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/claims"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/fencing"
	"github.com/capi-berth/berth/internal/rules/reported"
)

// Diagnose returns nil if the VM runs, and otherwise the problem that best explains why not.
func (s State) Diagnose(ctx context.Context, infra *infracluster.Access) error {
	name := client.ObjectKeyFromObject(s.VM)
	terminal := func(kind string) error {
		return problem.Stalled(infrav1.ReasonVMFailed, "%s %s has the label %s; remove it, or %s", kind, name, infrav1.TerminalLabel, s.replace())
	}
	switch {
	case s.VM.DeletionTimestamp != nil:
		return problem.Stalled(infrav1.ReasonVMDeleted, "VirtualMachine %s is being deleted; %s", name, s.replace())
	case metav1.HasLabel(s.VM.ObjectMeta, infrav1.TerminalLabel):
		return terminal("VirtualMachine")
	case s.VMI != nil && metav1.HasLabel(s.VMI.ObjectMeta, infrav1.TerminalLabel):
		return terminal("VirtualMachineInstance")
	case reported.ByVMI(s.VMI, kubevirtv1.VirtualMachineInstanceReady).Status == corev1.ConditionTrue && !s.VMI.IsFinal():
		return nil
	}

	// KubeVirt would call this VM crashed or stopped, and to start it would make a second writer.
	guests, _ := record.ReadGuests(s.VM)
	if guest := guests.Find(record.Guest.Doubted); guest != nil && (guest.Holds() || guest.Is(s.VMI)) {
		return problem.Stalled(infrav1.ReasonWaitingForFencing, "%s", fencing.Explain(s.VM.Name, *guest))
	}

	disks, refused, err := s.diagnoseDisks(ctx, infra)
	if err != nil {
		return err
	}
	// A VM that waits for its disk reads as unschedulable, which would hide what the provisioner said.
	if refused || disks != nil && disks.Stalled {
		return disks
	}
	if err := s.diagnoseVM(); err != nil {
		return err
	}
	if disks != nil {
		return disks
	}
	return problem.Waiting(infrav1.ReasonVMNotReady, "waiting for VirtualMachine %s to run%s", name, detail(string(s.VM.Status.PrintableStatus)))
}

func (s State) diagnoseVM() error {
	name := client.ObjectKeyFromObject(s.VM)
	if c := reported.ByVMI(s.VMI, kubevirtv1.VirtualMachineInstanceConditionType(corev1.PodScheduled)); c.Reason == corev1.PodReasonUnschedulable {
		return problem.Stalled(infrav1.ReasonUnschedulable, "no host can run VirtualMachine %s%s", name, detail(c.Message))
	}
	if c := reported.ByVMI(s.VMI, kubevirtv1.VirtualMachineInstanceSynchronized); c.Status == corev1.ConditionFalse {
		return problem.Stalled(infrav1.ReasonVMFailed, "KubeVirt cannot start VirtualMachine %s%s", name, detail(c.Message))
	}
	for _, c := range s.VM.Status.Conditions {
		if c.Type == kubevirtv1.VirtualMachineFailure && c.Status == corev1.ConditionTrue {
			return problem.Stalled(infrav1.ReasonVMFailed, "KubeVirt cannot start VirtualMachine %s%s", name, detail(c.Message))
		}
	}
	if s.VMI != nil && s.VMI.Status.Phase == kubevirtv1.Failed || s.VM.Status.PrintableStatus == kubevirtv1.VirtualMachineStatusCrashLoopBackOff {
		return problem.Stalled(infrav1.ReasonVMFailed, "VirtualMachine %s crashed; see its Events, or %s", name, s.replace())
	}
	// A VM that is about to start also reads Stopped for a moment.
	strategy, _ := s.VM.RunStrategy()
	if s.VM.Status.PrintableStatus == kubevirtv1.VirtualMachineStatusStopped && strategy != kubevirtv1.RunStrategyAlways {
		return problem.Stalled(infrav1.ReasonVMStopped, "VirtualMachine %s is stopped; start it, or %s", name, s.replace())
	}
	return nil
}

func (s State) replace() string {
	return HowToReplace(s.VM.Labels[infrav1.RoleLabel] == infrav1.RoleControlPlane)
}

// HowToReplace is the remedy for a machine that has had a VM. A control plane machine takes its etcd member with it.
func HowToReplace(controlPlane bool) string {
	if controlPlane {
		return "delete the Machine to replace it, but only while most other control plane machines are ready, and never the only one, whose disk has the cluster's data"
	}
	return "delete the Machine to replace it"
}

// diagnoseDisks returns the gravest problem among the DataVolumes that the VM boots with, and whether that is a refusal by
// the infra cluster.
func (s State) diagnoseDisks(ctx context.Context, infra *infracluster.Access) (gravest *problem.Problem, refused bool, _ error) {
	for _, name := range s.dataVolumeNames() {
		dv, err := infra.DataVolumes().Get(ctx, name)
		if apierrors.IsNotFound(err) || infracluster.IsUnreadable(err) {
			continue
		}
		if err != nil {
			return nil, false, err
		}
		obstacle, err := obstacleTo(ctx, infra, dv)
		if err != nil {
			return nil, false, err
		}
		if p := problem.As(diagnoseDataVolume(dv, obstacle)); p != nil && (gravest == nil || !gravest.Stalled && (p.Stalled || obstacle != nil)) {
			gravest, refused = p, obstacle != nil
		}
	}
	return gravest, refused, nil
}

// obstacleTo only adds to an explanation, so it does without what cannot be read yet.
func obstacleTo(ctx context.Context, infra *infracluster.Access, dv *cdiv1.DataVolume) (obstacle *claims.Obstacle, err error) {
	if claims.Filled(dv) || dv.Status.ClaimName == "" {
		return nil, nil
	}
	claim, err := infra.Claims().Peek(ctx, dv.Status.ClaimName)
	if err == nil {
		obstacle, err = claims.ObstacleTo(ctx, infra, claim)
	}
	if apierrors.IsNotFound(err) || infracluster.IsUnavailable(err) {
		return nil, nil
	}
	return obstacle, err
}

func (s State) dataVolumeNames() []string {
	var names []string
	for _, template := range s.VM.Spec.DataVolumeTemplates {
		names = append(names, template.Name)
	}
	if s.VM.Spec.Template != nil {
		for _, volume := range s.VM.Spec.Template.Spec.Volumes {
			if volume.DataVolume != nil && !volume.DataVolume.Hotpluggable {
				names = append(names, volume.DataVolume.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func diagnoseDataVolume(dv *cdiv1.DataVolume, obstacle *claims.Obstacle) error {
	bound, running := reported.ByDataVolume(dv, cdiv1.DataVolumeBound), reported.ByDataVolume(dv, cdiv1.DataVolumeRunning)
	name, phase := client.ObjectKeyFromObject(dv), dv.Status.Phase
	switch {
	case claims.Filled(dv):
		return nil
	case obstacle != nil && obstacle.OverQuota:
		return problem.Stalled(infrav1.ReasonDVPending, "DataVolume %s is over the quota%s", name, detail(obstacle.Message))
	case obstacle != nil:
		return problem.Waiting(infrav1.ReasonDVPending, "waiting for DataVolume %s to get a volume%s", name, detail(obstacle.Message))
	case running.Reason == "ImagePullFailed":
		return problem.Stalled(infrav1.ReasonDVImagePullFailed, "DataVolume %s cannot pull its image%s", name, detail(running.Message))
	case phase == cdiv1.Failed, running.Reason == "Error", running.Reason == "CrashLoopBackOff":
		return problem.Stalled(infrav1.ReasonDVFailed, "DataVolume %s failed%s", name, detail(cmp.Or(running.Message, bound.Message)))
	case strings.HasPrefix(bound.Reason, "Err"): // ErrClaimNotValid, ErrExceededQuota and their like.
		return problem.Stalled(infrav1.ReasonDVPending, "DataVolume %s gets no claim%s", name, detail(bound.Message))
	case phase == cdiv1.PhaseUnset, phase == cdiv1.Pending, phase == cdiv1.WaitForFirstConsumer, phase == cdiv1.PendingPopulation, phase == cdiv1.Succeeded:
		return problem.Waiting(infrav1.ReasonDVPending, "waiting for DataVolume %s to get a volume%s", name, detail(bound.Message))
	}
	return problem.Waiting(infrav1.ReasonDVNotReady, "waiting for DataVolume %s to be filled%s", name, detail(string(phase)))
}

// detail appends the infra cluster's own words, if it has any.
func detail(words string) string {
	if words == "" {
		return ""
	}
	return ": " + words
}
