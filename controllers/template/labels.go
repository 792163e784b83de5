package template

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	capilabels "sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/site"
)

// labelsAnnotation holds key=value entries, separated by commas.
const labelsAnnotation = "capacity.cluster-autoscaler.kubernetes.io/labels"

type labelReconciler struct{ reconciler }

func (r labelReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	deployment, cache := &clusterv1.MachineDeployment{}, r.reads.Begin(req, r.Client)
	if due, err := r.Get(ctx, req, deployment); !due || templateOf(deployment) == "" {
		return ctrl.Result{}, err
	}
	parents, err := site.FindParents(ctx, cache, deployment.Namespace, deployment.Spec.ClusterName)
	if err != nil || parents.Cluster == nil || annotations.IsPaused(parents.Cluster, deployment) {
		return ctrl.Result{}, err
	}
	derived, err := r.derive(ctx, cache, deployment, parents)
	if err != nil {
		// The template and the machines report what is wrong.
		return ctrl.Result{}, problem.Transient(client.IgnoreNotFound(err))
	}

	before := deployment.DeepCopy()
	if err := merge(deployment, derived); err != nil {
		r.Recorder.Eventf(deployment, nil, corev1.EventTypeWarning, "AutoscalerLabelsNotSet", "Annotate", "%v", err)
		return ctrl.Result{}, nil
	}
	if maps.Equal(before.Annotations, deployment.Annotations) {
		return ctrl.Result{}, nil
	}
	err = r.Client.Patch(ctx, deployment, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		ctrl.LoggerFrom(ctx).Info("Told the autoscaler the labels of the next Node", "labels", deployment.Annotations[labelsAnnotation])
	} else if apierrors.IsConflict(err) {
		return ctrl.Result{}, nil // The write that won queues the deployment again.
	}
	return ctrl.Result{}, client.IgnoreNotFound(err)
}

// derive returns the labels that the deployment's next machine would get. It fails when that cannot be seen.
func (r labelReconciler) derive(ctx context.Context, cache client.Reader, deployment *clusterv1.MachineDeployment, parents site.Parents) (map[string]string, error) {
	template := &infrav1.KubevirtMachineTemplate{}
	if err := cache.Get(ctx, client.ObjectKey{Namespace: deployment.Namespace, Name: templateOf(deployment)}, template); err != nil {
		return nil, err
	}
	infra, err := connect(ctx, r.Base, deployment, template, parents)
	if err != nil {
		return nil, err
	}
	decision, err := topology.Decide(ctx, vms.Inventory(infra), topology.Request{
		Machine: &template.Spec.Template.Spec, FailureDomain: deployment.Spec.Template.Spec.FailureDomain, Keys: r.Keys,
	})
	if infracluster.IsVerdict(err) {
		return nil, nil // No machine can be placed, so no label is promised.
	}
	return topology.Labels(decision.Placement), err
}

// merge replaces Berth's entries with the derived ones. The user's entries stay, and win on a key.
func merge(deployment *clusterv1.MachineDeployment, derived map[string]string) error {
	last, err := record.ReadAutoscalerLabels(deployment)
	if err != nil {
		return err
	}
	var theirs, ours []string
	for entry := range strings.SplitSeq(deployment.Annotations[labelsAnnotation], ",") {
		if trimmed := strings.TrimSpace(entry); trimmed != "" && (last == nil || !slices.Contains(last.Entries, trimmed)) {
			key, _, _ := strings.Cut(trimmed, "=")
			delete(derived, strings.TrimSpace(key))
			theirs = append(theirs, entry)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(derived)) {
		ours = append(ours, key+"="+derived[key])
	}

	if len(ours) == 0 && last == nil {
		return nil
	}
	if len(ours) > 0 && len(theirs) > 0 && capilabels.IsTopologyOwned(deployment) {
		// Cluster API would write its value back, for ever.
		return fmt.Errorf("the cluster's topology sets %s; add %s to it there", labelsAnnotation, strings.Join(ours, ","))
	}
	delete(deployment.Annotations, labelsAnnotation)
	delete(deployment.Annotations, infrav1.AutoscalerLabelsAnnotation)
	if entries := slices.Concat(theirs, ours); len(entries) > 0 {
		annotations.AddAnnotations(deployment, map[string]string{labelsAnnotation: strings.Join(entries, ",")})
	}
	if len(ours) > 0 {
		record.AutoscalerLabels{Entries: ours}.Write(deployment)
	}
	return nil
}
