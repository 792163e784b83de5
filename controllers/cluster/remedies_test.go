package cluster_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
)

func TestAClusterGetsItsServiceOnceItHasAKnownTypeAndAFreeName(t *testing.T) {
	f := setup(t)
	f.service.Spec.Ports = []corev1.ServicePort{{Port: 80}}
	f.Management.Create(t, f.service)
	f.spec.ControlPlaneServiceTemplate.Spec.Type = "Loadbalancer"
	f.create()
	f.await(clusterv1.ReadyCondition, infrav1.ReasonInvalidService, "use ClusterIP")
	f.Edit(f.Management, f.infraCluster, func() { f.spec.ControlPlaneServiceTemplate.Spec.Type = "ClusterIP" })
	f.await(clusterv1.ReadyCondition, infrav1.ReasonNameTaken, "have the owner remove it")
	f.Delete(f.Management, f.service)
	f.awaitProvisioned()
}

func TestFailureDomainsAreFoundOnceTheCredentialMayReadClasses(t *testing.T) {
	f, user := setup(t), env.Infra.User(t, testenv.CAPKRules...)
	f.spec.InfraClusterSecretRef = f.Credential("infra", user.Kubeconfig, f.Infra.Namespace(t))
	f.Management.Create(t, f.controlPlane(f.template(f.Class(f.Infra, "cp", "a"))))
	f.create()
	f.await(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonPermissionDenied, "grant that")
	f.Infra.Grant(t, user, storagev1.GroupName, "storageclasses", "list", "watch")
	f.await(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonDerived)
}
