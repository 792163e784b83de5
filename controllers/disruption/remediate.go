package disruption

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/safely"
)

// A signature is the value of the annotation that asks for remediation, and tells why Berth did. Cluster API reads only the key.
const (
	evacuationSignature = "berth-evacuation"
	blankSignature      = "berth-restarted-blank"
)

// remediate asks Cluster API to replace the machine, for as long as nothing gentler would do.
func (p *pass) remediate(ctx context.Context) error {
	instance, err := p.mobility.Read(ctx, p.infra, p.state)
	if err != nil {
		return err
	}
	obstacle := p.restartObstacle(instance)
	check, err := p.healthCheck(ctx, obstacle)
	if problem.Transient(err) != nil {
		return err
	}
	if err != nil || obstacle == "" || p.policy.LiveMigration == infrav1.LiveMigrationRequired {
		if err := p.withdrawRemediation(ctx, evacuationSignature); err != nil {
			return err
		}
		return p.enter(ctx, record.Choosing)
	}

	if err := p.requestRemediation(ctx, evacuationSignature); err != nil {
		return err
	}
	return problem.Waiting(infrav1.ReasonRemediating, "waiting for MachineHealthCheck %s to have Machine %s replaced%s, because %s",
		check.Name, p.owner.Name, holdUp(check, p.owner), obstacle)
}

// holdUp repeats what Cluster API says of a remediation that does not go ahead.
func holdUp(check *clusterv1.MachineHealthCheck, machine *clusterv1.Machine) string {
	for _, c := range []*metav1.Condition{
		meta.FindStatusCondition(check.Status.Conditions, clusterv1.MachineHealthCheckRemediationAllowedCondition),
		meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineOwnerRemediatedCondition),
	} {
		if c != nil && c.Status == metav1.ConditionFalse && c.Message != "" {
			return " (" + c.Message + ")"
		}
	}
	return ""
}

// healthCheck returns one that would remediate the machine, or a stall if the request would go unheard.
func (p *pass) healthCheck(ctx context.Context, obstacle string) (*clusterv1.MachineHealthCheck, error) {
	const must = "Machine %s must be replaced, because %s; but %s"
	controlPlane := util.IsControlPlaneMachine(p.owner)
	blocked := func(lack string) error {
		return problem.Stalled(infrav1.ReasonRemediationBlocked, must+" %s", p.owner.Name, obstacle, lack, vms.HowToReplace(controlPlane))
	}
	if status := p.cluster.Status.ControlPlane; controlPlane && status != nil && ptr.Deref(status.DesiredReplicas, 0) == 1 {
		return nil, problem.Stalled(infrav1.ReasonRemediationBlocked, must, p.owner.Name, obstacle,
			"it is the control plane's only one, which no health check replaces and which must not be deleted: "+
				"roll the control plane out, which makes the next machine first; for a KubeadmControlPlane, set spec.rollout.after to the present time")
	}
	if annotations.HasSkipRemediation(p.owner) {
		return nil, blocked("it has the annotation " + clusterv1.MachineSkipRemediationAnnotation + ": remove that, or")
	}
	var checks clusterv1.MachineHealthCheckList
	if err := p.Client.List(ctx, &checks, client.InNamespace(p.owner.Namespace)); err != nil {
		return nil, err
	}
	var found *clusterv1.MachineHealthCheck
	lack := "no MachineHealthCheck covers it: add one, or"
	for i := range checks.Items {
		check := &checks.Items[i]
		selector, err := metav1.LabelSelectorAsSelector(&check.Spec.Selector)
		switch {
		case err != nil, check.Spec.ClusterName != p.cluster.Name, !selector.Matches(labels.Set(p.owner.Labels)):
		case metav1.GetControllerOf(p.owner) == nil && !check.Spec.Remediation.TemplateRef.IsDefined():
			lack = "it has no owner that would make another: add a machine in its place, and then"
		case found == nil || check.Name < found.Name:
			found = check
		}
	}
	if found == nil {
		return nil, blocked(lack)
	}
	return found, nil
}

func (p *pass) requestRemediation(ctx context.Context, signature string) error {
	if annotations.HasRemediateMachine(p.owner) {
		return nil
	}
	mark := func() {
		metav1.SetMetaDataAnnotation(&p.owner.ObjectMeta, clusterv1.RemediateMachineAnnotation, signature)
	}
	if err := safely.Patch(ctx, p.Client, p.owner, mark); err != nil {
		return fmt.Errorf("marking Machine %s for remediation: %w", p.owner.Name, err)
	}
	ctrl.LoggerFrom(ctx).Info("Asked for the Machine to be replaced", "signature", signature)
	return nil
}

// withdrawRemediation takes back only a request with this signature.
func (p *pass) withdrawRemediation(ctx context.Context, signature string) error {
	owner := &clusterv1.Machine{}
	if err := p.Live.Get(ctx, client.ObjectKeyFromObject(p.owner), owner); err != nil || owner.Annotations[clusterv1.RemediateMachineAnnotation] != signature {
		return err
	}
	p.owner = owner
	return safely.Patch(ctx, p.Client, owner, func() { delete(owner.Annotations, clusterv1.RemediateMachineAnnotation) })
}
