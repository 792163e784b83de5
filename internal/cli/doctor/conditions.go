package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const (
	// startGracePeriod leaves time to import an image for the control plane, and another for the workers that wait for it.
	startGracePeriod = 30 * time.Minute
	// routineGracePeriod leaves time to pull an image, or to drain a Node.
	routineGracePeriod = 5 * time.Minute
)

var (
	// startReasons are the steps of a new cluster or machine. In one that has been up, they tell of a loss.
	startReasons = []string{
		infrav1.ReasonWaitingForCluster, infrav1.ReasonWaitingForControlPlane, infrav1.ReasonWaitingForTemplate, infrav1.ReasonWaitingForAddress,
		infrav1.ReasonWaitingForMachine, infrav1.ReasonWaitingForClusterInfrastructure, infrav1.ReasonWaitingForBootstrapData,
		infrav1.ReasonWaitingForIPAddress, infrav1.ReasonDVPending, infrav1.ReasonDVNotReady, infrav1.ReasonVMNotReady,
		infrav1.ReasonWaitingForTenant, infrav1.ReasonWaitingForNode,
	}
	// routineReasons come and go in a healthy cluster.
	routineReasons = []string{
		infrav1.ReasonConnecting, infrav1.ReasonRetrying, infrav1.ReasonWaitingForCredentials, infrav1.ReasonRollingOut,
		infrav1.ReasonMigrating, infrav1.ReasonDraining, infrav1.ReasonRestarting,
		clusterv1.DeletingReason, infrav1.ReasonWaitingForClusterDeletion, infrav1.ReasonWaitingForVMs,
	}
)

type conditioned interface {
	metav1.Object
	GetConditions() []metav1.Condition
}

// addConditions takes each reason of an object's false conditions once. Only what keeps it from being ready is broken.
func (t *tally) addConditions(of cluster, kind string, obj conditioned, starting bool) {
	ready := meta.FindStatusCondition(obj.GetConditions(), clusterv1.ReadyCondition)
	var seen []string
	for _, c := range obj.GetConditions() {
		if c.Status != metav1.ConditionFalse || c.Type == clusterv1.PausedCondition || slices.Contains(seen, c.Reason) {
			continue
		}
		seen = append(seen, c.Reason)
		found := trouble{kind: kind, severity: Warning, text: fmt.Sprintf("%s is false (%s)", c.Type, c.Reason), remedy: cmp.Or(c.Message, "see its Events")}
		switch note := of.byDesign(obj, c); {
		case note != "":
			found.severity, found.text, found.remedy = Fine, note, ""
		case passing(c, starting), c.Reason == infrav1.ReasonRollingOut && hasTurn(obj):
			found.severity = Waiting
		case ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason == c.Reason:
			found.severity = Broken
		}
		t.add(obj.GetName(), found)
	}
}

// addUnknownKeys is a warning, as nothing fails until a machine is made. The template's other troubles concern only the autoscaler.
func (t *tally) addUnknownKeys(template *infrav1.KubevirtMachineTemplate) {
	if ready := meta.FindStatusCondition(template.Status.Conditions, clusterv1.ReadyCondition); ready != nil && ready.Reason == infrav1.ReasonUnknownKeys {
		t.add(template.Name, trouble{
			kind: infrav1.MachineTemplateKind, severity: Warning, text: "its machines get no VM", remedy: ready.Message + "; delete a template that is no longer used",
		})
	}
}

// passing is true of a wait that has not yet lasted longer than it usually does.
func passing(c metav1.Condition, starting bool) bool {
	if c.Reason == infrav1.ReasonWaitingForTurn {
		return true // A fleet takes hours, and a turn that fails gives another reason.
	}
	lasted, routine := time.Since(c.LastTransitionTime.Time), slices.Contains(routineReasons, c.Reason)
	if starting {
		return lasted < startGracePeriod && (routine || slices.Contains(startReasons, c.Reason))
	}
	return lasted < routineGracePeriod && routine
}

// hasTurn is true of a bridge whose driver is being rolled, and is within the time that the manager allows for that.
func hasTurn(obj conditioned) bool {
	bridge, isBridge := obj.(*infrav1.StorageBridge)
	return isBridge && bridge.Status.Driver.Turn != nil && !bridge.Status.Driver.Turn.Failed
}

// byDesign words a false condition that only tells of something which the object was never meant to do, or returns "".
func (c cluster) byDesign(obj conditioned, condition metav1.Condition) string {
	switch obj := obj.(type) {
	case *infrav1.KubevirtMachine:
		if condition.Type == infrav1.VMLiveMigratableCondition && !c.meansToMigrate(obj) {
			return "the VM is not set up to live-migrate, so a drain of its host restarts or replaces it"
		}
	case *infrav1.StorageBridge:
		if condition.Reason == infrav1.ReasonNoWorkerInZone && !strings.Contains(condition.Message, " "+obj.Status.DefaultClass+" (") {
			return "the tenant cannot use its zonal classes in zones that have no worker; the condition " + condition.Type + " names them"
		}
	}
	return ""
}

func (c cluster) meansToMigrate(machine *infrav1.KubevirtMachine) bool {
	vm, err := machine.Spec.VirtualMachineTemplate.Decode()
	switch policy := machine.Spec.Evacuation.Or(c.infra.Spec.Evacuation).LiveMigration; {
	case err != nil, policy == infrav1.LiveMigrationRequired:
		return true
	case policy == infrav1.LiveMigrationNever:
		return false
	}
	return vmTemplate{VirtualMachineInstanceTemplateSpec: vm.Template}.asksToMigrate()
}
