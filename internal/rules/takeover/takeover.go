// Package takeover recognises an install of kubevirt-csi or cloud-provider-kubevirt, and says what takes its place.
package takeover

import (
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// IsNodePlugin knows kubevirt-csi's node plugin by its socket's folder, as installs name their objects as they like.
func IsNodePlugin(daemonSet *appsv1.DaemonSet) bool {
	return slices.ContainsFunc(daemonSet.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && path.Base(v.HostPath.Path) == infrav1.CSIDriverName
	})
}

// IsController knows kubevirt-csi's controller by the flag that it cannot start without.
func IsController(deployment *appsv1.Deployment) bool {
	return deployment.Labels[infrav1.BridgeLabel] == "" && containerWith(deployment, labelsFlag) != nil
}

// IsCloudProvider knows cloud-provider-kubevirt.
func IsCloudProvider(deployment *appsv1.Deployment) bool {
	return flag(containerWith(deployment, "cloud-provider"), "cloud-provider") == "kubevirt"
}

func containerWith(deployment *appsv1.Deployment, name string) *corev1.Container {
	for _, container := range deployment.Spec.Template.Spec.Containers {
		if flag(&container, name) != "" {
			return &container
		}
	}
	return nil
}

// flag returns a flag's last value in any of the forms that Go's flag package takes. The container may be nil.
func flag(container *corev1.Container, name string) (found string) {
	if container == nil {
		return ""
	}
	args := slices.Concat(container.Command, container.Args)
	for i, arg := range args {
		switch key, value, joined := strings.Cut(arg, "="); {
		case key != "-"+name && key != "--"+name:
		case joined:
			found = value
		case i+1 < len(args):
			found = args[i+1]
		}
	}
	return found
}
