package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// narrow gives a tenant's PersistentVolume the affinity that only its attachment to a VM has told. CSI has no answer
// that could, but Kubernetes lets an affinity be set once where there is none.
func (s *service) narrow(ctx context.Context, id, vm string) error {
	// An attachment does not depend on the policy, which adds only the operator's own zone keys here.
	config, _ := s.config.read()
	limit, err := s.backend.LimitOf(ctx, id, config.keys())
	if err != nil || !limit.OneHost && len(limit.Places) == 0 {
		return err
	}
	if err := s.setAffinity(ctx, id, vm, limit); err != nil {
		// Not wrapped, or a refusal would pass for the infra cluster's.
		return errors.New("setting the affinity of the tenant's PersistentVolume: " + err.Error())
	}
	return nil
}

func (s *service) setAffinity(ctx context.Context, id, vm string, limit volumes.Limit) error {
	// One that was restored or made by hand need not be named like its volume.
	all, err := s.tenant.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pv := range all.Items {
		if record.Handle(&pv) != id || pv.Spec.NodeAffinity != nil {
			continue
		}
		node, err := s.nodeOf(ctx, vm)
		if err != nil {
			return err
		}
		patch, err := json.Marshal(corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: affinity(limit, node)}})
		if err != nil {
			return err
		}
		if _, err := s.tenant.PersistentVolumes().Patch(ctx, pv.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) nodeOf(ctx context.Context, vm string) (*corev1.Node, error) {
	nodes, err := s.tenant.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, node := range nodes.Items {
		if r, _ := record.ReadNode(&node); r != nil && vmOf(r.VM) == vm {
			return &node, nil
		}
	}
	return nil, fmt.Errorf("no Node has the annotation %s for VM %s", infrav1.NodeAnnotation, vm)
}

// affinity always admits the node that has the volume, whose kubelet would otherwise refuse to mount it.
func affinity(limit volumes.Limit, node *corev1.Node) *corev1.VolumeNodeAffinity {
	terms := limit.Places.Terms()
	if limit.OneHost || !limit.Places.Contain(topology.PlaceIn(node.Labels)) {
		terms = []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelHostname]}},
		}}}
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
}
