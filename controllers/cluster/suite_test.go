package cluster_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/cluster"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

var env controllertest.Env

func TestMain(m *testing.M) { env.Run(m, controllertest.Clusters{Infra: true}, cluster.Setup) }

// fixture is a cluster, which a test may change before it calls create.
type fixture struct {
	*controllertest.Fixture
	cluster      *clusterv1.Cluster
	infraCluster *infrav1.KubevirtCluster
	spec         *infrav1.KubevirtClusterSpec
	service      *corev1.Service
}

func setup(t *testing.T) *fixture { return setupIn(env.Fixture(t)) }

func setupIn(namespace *controllertest.Fixture) *fixture {
	f := &fixture{Fixture: namespace}
	f.Hosts(f.Management, "a", "b", "c")
	f.cluster = &clusterv1.Cluster{ObjectMeta: f.Meta("c"), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(infrav1.ClusterKind, "infra")}}
	f.infraCluster = &infrav1.KubevirtCluster{ObjectMeta: f.Meta("infra")}
	f.spec, f.service = &f.infraCluster.Spec, &corev1.Service{ObjectMeta: f.Meta("c-lb")}
	return f
}

func (f *fixture) create() {
	f.Management.Create(f.T, f.cluster)
	f.Own(f.cluster, f.infraCluster)
	f.Management.Create(f.T, f.infraCluster)
}

func (f *fixture) await(conditionType, reason string, words ...string) {
	f.T.Helper()
	f.Await(f.infraCluster, conditionType, reason, words...)
}

func (f *fixture) awaitProvisioned() {
	f.T.Helper()
	f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
	f.Expect(f.infraCluster.Status.Initialization.Provisioned).To(HaveValue(BeTrue()))
}

func (f *fixture) readService() (*corev1.Service, error) {
	return controllertest.Read(f.Fixture, f.Management, f.service)()
}
