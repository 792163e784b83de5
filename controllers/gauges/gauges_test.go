package gauges_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/gauges"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/rules/topology"
)

var env controllertest.Env

// No reconciler runs, so the tests write the statuses.
func TestMain(m *testing.M) {
	env.Run(m, controllertest.Clusters{}, gauges.Options{Machines: true, Bridges: true}.Setup)
}

type fixture struct {
	*controllertest.Fixture
	cluster *clusterv1.Cluster
}

func setup(t *testing.T) *fixture {
	f := &fixture{Fixture: env.Fixture(t)}
	f.cluster = f.addCluster("c", infrav1.ClusterKind)
	return f
}

func (f *fixture) addCluster(name, kind string) *clusterv1.Cluster {
	cluster := &clusterv1.Cluster{ObjectMeta: f.Meta(name), Spec: clusterv1.ClusterSpec{InfrastructureRef: controllertest.Ref(kind, name)}}
	f.Management.Create(f.T, cluster)
	return cluster
}

// gauges returns the series of the test's namespace, under keys such as "c longest_wait_seconds machine".
func (f *fixture) gauges() (map[string]float64, error) {
	families, err := metrics.Registry.Gather()
	found := map[string]float64{}
	for _, family := range families {
		name, ours := strings.CutPrefix(family.GetName(), "berth_cluster_")
		for _, series := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range series.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if ours && labels["namespace"] == f.Namespace {
				key := labels["cluster"] + " " + name + " " + labels["wait"] + labels["resource"] + labels["credential"]
				found[strings.TrimSpace(key)] = series.GetGauge().GetValue()
			}
		}
	}
	return found, err
}

// await takes numbers or matchers.
func (f *fixture) await(want map[string]any) {
	f.T.Helper()
	var matchers []OmegaMatcher
	for key, value := range want {
		if _, isMatcher := value.(OmegaMatcher); !isMatcher {
			value = BeNumerically("==", value)
		}
		matchers = append(matchers, HaveKeyWithValue("c "+key, value))
	}
	f.Eventually(f.gauges).Should(And(matchers...))
}

func hours(n float64) OmegaMatcher {
	return And(BeNumerically(">=", n*3600), BeNumerically("<", (n+1)*3600))
}

func falseFor(hours time.Duration, conditionType, reason string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, LastTransitionTime: metav1.NewTime(time.Now().Add(-hours * time.Hour))}
}

var ready = metav1.Condition{Type: clusterv1.ReadyCondition, Status: metav1.ConditionTrue, Reason: clusterv1.ReadyReason, LastTransitionTime: metav1.Unix(1, 0)}

func (f *fixture) machine(cluster, name string, conditions ...metav1.Condition) *infrav1.KubevirtMachine {
	machine := &infrav1.KubevirtMachine{ObjectMeta: f.Meta(name), Spec: controllertest.MachineSpec()}
	machine.Labels = map[string]string{clusterv1.ClusterNameLabel: cluster}
	f.Management.Create(f.T, machine)
	f.Edit(f.Management, machine, func() { machine.Status.Conditions = conditions })
	return machine
}

func (f *fixture) bridge(cluster, name string, conditions ...metav1.Condition) *infrav1.StorageBridge {
	bridge := &infrav1.StorageBridge{ObjectMeta: f.Meta(name), Spec: infrav1.StorageBridgeSpec{ClusterName: cluster}}
	bridge.Annotations = map[string]string{infrav1.ClusterID: "id"}
	f.Management.Create(f.T, bridge)
	f.Edit(f.Management, bridge, func() { bridge.Status.Conditions = conditions })
	return bridge
}

func TestMachinesAreCountedByWhatTheyWaitForAndSinceWhen(t *testing.T) {
	f := setup(t)
	f.machine("c", "healthy", ready)
	f.machine("c", "migrating", ready, falseFor(4, infrav1.EvacuatedCondition, infrav1.ReasonMigrating))
	f.machine("c", "unconfirmed", ready, falseFor(9, infrav1.FencedCondition, infrav1.ReasonEndUnconfirmed))
	troubled := []*infrav1.KubevirtMachine{
		f.machine("c", "new"),
		f.machine("c", "conflict", falseFor(1, clusterv1.ReadyCondition, topology.ReasonConflict), falseFor(1, infrav1.TopologyResolvedCondition, topology.ReasonConflict)),
		f.machine("c", "stranded", falseFor(3, clusterv1.ReadyCondition, infrav1.ReasonWaitingForFencing), falseFor(2, infrav1.FencedCondition, infrav1.ReasonHostNotReady)),
		f.machine("c", "pinned", ready, falseFor(1, infrav1.EvacuatedCondition, infrav1.ReasonMigrationRequired)),
		f.machine("c", "uncovered", ready, falseFor(1, infrav1.EvacuatedCondition, infrav1.ReasonRemediationBlocked)),
		f.machine("c", "cut-off", ready, falseFor(5, infrav1.InfraReachableCondition, infrav1.ReasonUnreachable)),
	}
	f.await(map[string]any{
		"machines": 9, "machines_not_ready": 3, "machines_unplaceable": 1, "machines_waiting_for_fencing": 1, "evacuations_blocked": 2, "infra_reachable": 0,
		"longest_wait_seconds machine": hours(3), "longest_wait_seconds fencing": hours(2), "longest_wait_seconds evacuation": hours(4), "longest_wait_seconds infra": hours(5),
	})

	for _, machine := range troubled {
		f.Edit(f.Management, machine, func() { machine.Status.Conditions = []metav1.Condition{ready} })
	}
	f.await(map[string]any{
		"machines": 9, "machines_not_ready": 0, "machines_unplaceable": 0, "machines_waiting_for_fencing": 0, "evacuations_blocked": 0, "infra_reachable": 1,
		"longest_wait_seconds machine": 0, "longest_wait_seconds fencing": 0, "longest_wait_seconds infra": 0,
	})
}

func amounts(storage string, volumes int32) infrav1.Amounts {
	return infrav1.Amounts{Storage: new(resource.MustParse(storage)), Volumes: &volumes}
}

func TestUsageIsThatOfTheServingBridgeAgainstItsFullestLimit(t *testing.T) {
	f := setup(t)
	duplicate, bridge := f.bridge("c", "a", falseFor(2, clusterv1.ReadyCondition, infrav1.ReasonDuplicateBridge)), f.bridge("c", "b", ready)
	f.Edit(f.Management, duplicate, func() { duplicate.Status.Usage.Amounts = amounts("1Ti", 1) })
	f.Edit(f.Management, bridge, func() {
		bridge.Status.Orphans = 2
		bridge.Status.Usage = infrav1.StorageAmounts{Amounts: amounts("4Gi", 4), Classes: []infrav1.ClassAmounts{{InfraClass: "fast", Amounts: amounts("3Gi", 1)}}}
	})
	f.await(map[string]any{"bridges": 2, "bridges_not_ready": 1, "longest_wait_seconds bridge": hours(2), "storage_used_bytes": 4 << 30, "orphaned_volumes": 2})
	f.Expect(f.gauges()).NotTo(HaveKey(ContainSubstring("limit")))

	f.Edit(f.Management, bridge, func() {
		bridge.Spec.Limits = infrav1.StorageAmounts{Amounts: amounts("16Gi", 8), Classes: []infrav1.ClassAmounts{
			{InfraClass: "fast", Amounts: amounts("4Gi", 10)}, {InfraClass: "forbidden", Amounts: amounts("0", 0)},
		}}
	})
	f.await(map[string]any{"storage_limit_bytes": 16 << 30, "limit_used_ratio storage": 0.75, "limit_used_ratio volumes": 0.5})
	f.Expect(f.gauges()).NotTo(HaveKey("c limit_used_ratio snapshots"))
}

func TestSeriesComeAndGoWithClustersAndWithNothingElse(t *testing.T) {
	f := setup(t)
	bridge := f.bridge("c", "c", ready)
	f.Edit(f.Management, bridge, func() { bridge.Spec.Limits.Amounts, bridge.Status.Usage.Amounts = amounts("2Gi", 2), amounts("1Gi", 1) })
	f.await(map[string]any{"limit_used_ratio storage": 0.5})
	before, _ := f.gauges()

	f.addCluster("another-provider", "AWSCluster")
	moved := f.addCluster("moved", infrav1.ClusterKind)
	f.Edit(f.Management, moved, func() { moved.Annotations = map[string]string{clusterctlv1.DeleteForMoveAnnotation: ""} })
	for i := range 5 {
		name := fmt.Sprint("invented-", i)
		f.machine(name, name)
		f.bridge(name, name)
		f.machine("c", "of-"+name, falseFor(1, clusterv1.ReadyCondition, fmt.Sprint("Invented", i)))
		f.Edit(f.Management, bridge, func() {
			bridge.Spec.Limits.Classes = append(bridge.Spec.Limits.Classes, infrav1.ClassAmounts{InfraClass: infrav1.ClassName(name), Amounts: amounts("1Gi", 1)})
			bridge.Status.Orphans++
		})
	}
	f.await(map[string]any{"machines": 5, "orphaned_volumes": 5})
	f.Eventually(f.gauges).Should(HaveLen(len(before)))

	f.Delete(f.Management, f.cluster)
	f.Eventually(f.gauges).Should(BeEmpty())
}

func TestTokensAndCertificatesTellWhenTheyExpire(t *testing.T) {
	f := setup(t)
	account := &corev1.ServiceAccount{ObjectMeta: f.Meta("holder")}
	f.Management.Create(t, account)
	token := func(seconds int64) (string, int64) {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: &seconds}}
		f.Expect(f.Management.Client.SubResource("token").Create(t.Context(), account, request)).To(Succeed())
		return request.Status.Token, request.Status.ExpirationTimestamp.Unix()
	}
	withToken := func(token string) []byte {
		file, err := clientcmd.Load(f.Management.Kubeconfig)
		f.Expect(err).NotTo(HaveOccurred())
		for _, user := range file.AuthInfos {
			user.ClientCertificateData, user.ClientKeyData, user.Token = nil, nil, token
		}
		text, err := clientcmd.Write(*file)
		f.Expect(err).NotTo(HaveOccurred())
		return text
	}
	held := func(name string, kubeconfig []byte) *corev1.Secret {
		secret := &corev1.Secret{ObjectMeta: f.Meta(name), Data: map[string][]byte{"kubeconfig": kubeconfig}}
		secret.Labels = map[string]string{infrav1.HeldLabel: "true"}
		f.Management.Create(t, secret)
		return secret
	}

	bridge := f.bridge("c", "c", ready)
	issued := deploy.Driver{Bridge: bridge}.Secret(deploy.Tenant)
	kubeconfig, err := deploy.Kubeconfig(f.Management.Config)
	f.Expect(err).NotTo(HaveOccurred())
	first, expiry := token(3600)
	issued.Data = map[string][]byte{deploy.KubeconfigKey: kubeconfig, deploy.TokenKey: []byte(first)}
	infra := held("infra", f.Management.Kubeconfig)
	f.Management.Create(t, issued, &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c"), Spec: infrav1.KubevirtClusterSpec{InfraClusterSecretRef: &corev1.ObjectReference{Name: infra.Name}}})
	chain, err := cert.ParseCertsPEM(f.Management.Config.CertData)
	f.Expect(err).NotTo(HaveOccurred())
	f.await(map[string]any{
		"credential_expiry_timestamp_seconds csi-tenant": expiry, "credential_lifetime_seconds csi-tenant": 3600,
		"credential_expiry_timestamp_seconds infra": chain[0].NotAfter.Unix(),
	})

	renewed, expiry := token(7200)
	f.Edit(f.Management, issued, func() { issued.Data[deploy.TokenKey] = []byte(renewed) })
	supplied := held("supplied", withToken(renewed))
	f.Edit(f.Management, bridge, func() { bridge.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: supplied.Name} })
	f.await(map[string]any{"credential_expiry_timestamp_seconds csi-tenant": expiry, "credential_expiry_timestamp_seconds csi-infra": expiry})

	// The second has the claims {"iat":1}, as a token that never expires.
	for _, silent := range [][]byte{withToken("opaque"), withToken("a.eyJpYXQiOjF9.c"), withToken("a.b.c"), []byte("not a kubeconfig")} {
		f.Edit(f.Management, infra, func() { infra.Data["kubeconfig"] = withToken(renewed) })
		f.await(map[string]any{"credential_expiry_timestamp_seconds infra": expiry})
		f.Edit(f.Management, infra, func() { infra.Data["kubeconfig"] = silent })
		f.Eventually(f.gauges).ShouldNot(HaveKey("c credential_expiry_timestamp_seconds infra"))
	}
}

func TestACredentialInANamespaceThatTheManagerLeavesOutFailsNoScrape(t *testing.T) {
	f := &fixture{Fixture: env.SerialFixture(t)}
	f.Management.Create(t, &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c"), Spec: infrav1.KubevirtClusterSpec{
		InfraClusterSecretRef: &corev1.ObjectReference{Namespace: "elsewhere", Name: "infra"},
	}})
	f.addCluster("c", infrav1.ClusterKind)
	f.Restart(func(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
		shared.Namespaces = map[string]cache.Config{f.Namespace: {}}
		return gauges.Options{Machines: true}.Setup(ctx, mgr, shared)
	})
	f.await(map[string]any{"machines": 0})
}
