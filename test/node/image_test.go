package node_test

import (
	"testing"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
)

func TestTheImageRunsTheManagerAsNonRootOnAReadOnlyFilesystem(t *testing.T) {
	w := newWorkspace(t)
	w.Expect(w.tenant.InstallCRDs(testenv.Berth, testenv.ClusterAPI)).To(Succeed())
	w.Expect(lab.Create(w.life, w.tenant.Client, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: w.namespace},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: w.namespace, Name: "default"}},
	})).To(Succeed())

	manager := w.pod(w.zonal)
	manager.Spec.Containers[0] = corev1.Container{
		Name:  "manager",
		Image: w.image,
		Args:  []string{"manager", "--controllers=cluster", "--leader-elect", "--leader-elect-namespace=" + w.namespace},
		// With no user named here, kubelet starts the container only if the image names one that is not root.
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot:           new(true),
			ReadOnlyRootFilesystem: new(true),
			Capabilities:           &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt32(9440)}},
			PeriodSeconds: 1,
		},
	}
	manager.submit()

	w.Eventually(live(w, manager.Pod)).Should(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("Ready", true))))
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "controller-leader-election-berth"}}
	w.Eventually(live(w, lease)).Should(HaveField("Spec.HolderIdentity", HaveValue(HavePrefix(w.zonal.Name))))
	w.Expect(w.zonal.Exec(w.ctx, manager.Pod, "test", "-s", "/etc/ssl/certs/ca-certificates.crt")).To(BeEmpty())
	manager.remove()
}
