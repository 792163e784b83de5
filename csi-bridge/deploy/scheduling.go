package deploy

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// silenceSeconds is how long a controller's pod stays on a silent host. Kubernetes' default would leave no standby for five minutes.
const silenceSeconds = 30

func (d Driver) controllerAffinity() *corev1.Affinity {
	// A Liqo virtual node would carry the pod, and its credentials, into another cluster.
	notVirtual := corev1.NodeSelectorRequirement{Key: "liqo.io/type", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"virtual-node"}}
	// Only preferred, as a management cluster may have one Node. A rollout's old pods do not count, or the new ones could end up together.
	apart := corev1.PodAffinityTerm{LabelSelector: d.controllerSelector(), MatchLabelKeys: []string{appsv1.DefaultDeploymentUniqueLabelKey}, TopologyKey: corev1.LabelHostname}
	return &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{notVirtual}}},
		}},
		PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: apart}}},
	}
}

func (d Driver) controllerTolerations() []corev1.Toleration {
	own := d.Bridge.Spec.Driver.Tolerations
	tolerations := slices.Clone(own)
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		replacesDefault := func(t corev1.Toleration) bool {
			return t.Key == key && (t.Effect == "" || t.Effect == corev1.TaintEffectNoExecute)
		}
		if !slices.ContainsFunc(own, replacesDefault) {
			tolerations = append(tolerations, corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(silenceSeconds)),
			})
		}
	}
	return tolerations
}
