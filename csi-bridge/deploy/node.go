package deploy

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/capi-berth/berth/csi-bridge/node"
)

// NodeName names the node plugin's DaemonSet and the ServiceAccount that it runs as.
const NodeName = "berth-csi-node"

const nodeReadyFile = "/tmp/registered"

// NodeOptions is what can be set on the node plugin.
type NodeOptions struct {
	// Namespace must admit privileged pods.
	Namespace string
	Image     string
	Resources corev1.ResourceRequirements
	// KubeletDir is kubelet's root folder on the tenant's nodes. The default is /var/lib/kubelet.
	KubeletDir string
}

// nodeRules returns all that the node plugin may do in the tenant, for a ClusterRole. It watches only its own Node,
// which RBAC cannot express for a shared ServiceAccount.
func nodeRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list", "watch"}}}
}

// NodeDaemonSet returns the node plugin. A pod of it is ready once kubelet has accepted its registration.
func NodeDaemonSet(options NodeOptions) *appsv1.DaemonSet {
	options.KubeletDir = cmp.Or(options.KubeletDir, node.DefaultKubeletDir)
	labels := func() map[string]string { return map[string]string{"app.kubernetes.io/name": NodeName} }
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: options.Namespace, Name: NodeName, Labels: labels()},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels()},
			// Mounts outlive the plugin, so several nodes can do without it for a moment.
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{
				Type:          appsv1.RollingUpdateDaemonSetStrategyType,
				RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("10%"))},
			},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels()}, Spec: nodePod(options)},
		},
	}
}

func nodePod(options NodeOptions) corev1.PodSpec {
	hostPath := func(name, path string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectory)},
		}}
	}
	return corev1.PodSpec{
		ServiceAccountName: NodeName,
		PriorityClassName:  "system-node-critical",
		// It opens no port. Volumes must still unmount while the pod network is down.
		HostNetwork:  true,
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
		Tolerations:  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers:   []corev1.Container{nodeContainer(options)},
		Volumes: []corev1.Volume{
			hostPath("kubelet", options.KubeletDir),
			hostPath("dev", "/dev"),
			hostPath("sys", "/sys"),
			{Name: "tmp", VolumeSource: corev1.VolumeSource{
				EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(resource.MustParse("1Mi"))},
			}},
		},
	}
}

func nodeContainer(options NodeOptions) corev1.Container {
	return corev1.Container{
		Name:  "node",
		Image: options.Image,
		Args: []string{
			"csi", "node",
			"--node-name=$(NODE_NAME)",
			"--kubelet-dir=" + options.KubeletDir,
			"--ready-file=" + nodeReadyFile,
		},
		Env:       []corev1.EnvVar{fromField("NODE_NAME", "spec.nodeName")},
		Resources: options.Resources,
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:   corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "-f", nodeReadyFile}}},
			PeriodSeconds:  10,
			TimeoutSeconds: 10,
		},
		SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true)},
		// The default path would make a file in the host's /dev.
		TerminationMessagePath:   "/tmp/termination-log",
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		VolumeMounts: []corev1.VolumeMount{
			{Name: "kubelet", MountPath: options.KubeletDir, MountPropagation: new(corev1.MountPropagationBidirectional)},
			{Name: "dev", MountPath: "/dev"},
			{Name: "sys", MountPath: "/sys"},
			{Name: "tmp", MountPath: "/tmp"},
		},
	}
}
