package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/podrunner"
	"github.com/capi-berth/berth/test/monitoring"
)

// dashboard is the part of Grafana's format that holds queries.
type dashboard struct {
	Panels []struct {
		Title   string
		Targets []struct{ Expr string }
	}
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
}

// Two copies of the chart's manager stand in for the lab's, and a real Prometheus scrapes what the chart's monitors select.
var _ = Describe("An operator with the chart's monitoring", Label("fleet"), Ordered, ContinueOnFailure, func() {
	const ours = `{namespace="watched",cluster="web"}`
	var (
		manifest   []byte
		managers   []*podrunner.Pod
		user       storageUser
		volume     lab.Volume
		prometheus *monitoring.Prometheus
	)
	await := func(ctx context.Context, query string, values ...float64) {
		GinkgoHelper()
		Eventually(ctx, prometheus.Values).WithArguments(query).Should(ConsistOf(values), query)
	}
	alerts := func(ctx context.Context) (firing []string, _ error) {
		result, err := prometheus.Alerts(ctx)
		for _, alert := range result.Alerts {
			if alert.State == promv1.AlertStateFiring && alert.Labels["namespace"] == "watched" {
				firing = append(firing, fmt.Sprint(alert.Labels[model.AlertNameLabel], ": ", alert.Annotations["summary"]))
			}
		}
		return firing, err
	}
	blocked := HavePrefix("BerthEvacuationBlocked: A VM of cluster watched/web ")
	unplaced := HavePrefix("BerthMachineCannotBePlaced: A machine of cluster watched/web ")

	BeforeAll(func(ctx context.Context) {
		manifest = must(helmOn(ctx, theLab.Management.APIServer, "template", "berth", testenv.Path("charts", "berth"), "--namespace="+testenv.ManagerNamespace,
			"--set=image="+lab.DriverImage+",monitoring.monitors=true,monitoring.alerts=true,monitoring.dashboard=true", "--set=extraArgs={--namespace=watched}"))
		for _, obj := range documents(manifest) {
			if name := obj.GetName(); strings.HasPrefix(name, "berth-metrics") || name == "berth-scraper" || name == "berth-webhook-generated" {
				create(ctx, management, obj)
			}
		}
		// The lab's manager goes on serving the webhook.
		Expect(theLab.Berth.Restart(ctx, "--controllers=")).To(Succeed())
		DeferCleanup(func(ctx context.Context) error { return theLab.Berth.Restart(ctx) })
		deployment := objectsOf[appsv1.Deployment](manifest)[0]
		var pods []monitoring.Pod
		for range 2 {
			pod := must(lab.DriverRunner(theLab.Supervisor, theLab.Management.APIServer).Start(ctx, deployment.Namespace, deployment.Name, deployment.Spec.Template))
			DeferCleanup(pod.Stop)
			Expect(pod.AwaitReady(ctx)).To(Succeed())
			if err := pod.Containers["manager"].ConfineToLoopback(); err != nil {
				controlplane.Warn(err)
			}
			managers, pod.Labels = append(managers, pod), deployment.Spec.Template.Labels
			pods = append(pods, monitoring.Pod{ObjectMeta: pod.ObjectMeta, Address: pod.Address})
		}

		cluster := hostedCluster(ctx, lab.ClusterSpec{Name: "web", Namespace: "watched"})
		Expect(cluster.AddMachine(ctx, "worker", onFirstHost(nil, storage.Replicated))).To(Succeed())
		user = storageUserOf(ctx, cluster)
		Expect(cluster.AwaitDriver(ctx)).To(Succeed())
		Eventually(ctx, cluster.DriverPods).Should(HaveLen(2))
		for _, pod := range must(cluster.DriverPods(ctx)) {
			pods = append(pods, monitoring.Pod{ObjectMeta: pod.ObjectMeta, Address: pod.Local.Address})
		}

		var jobs []monitoring.Job
		Eventually(ctx, func(g Gomega) {
			deployed := monitoring.Cluster{
				Pods: pods, Services: listIn[corev1.ServiceList](ctx, management, "").Items, Secrets: listIn[corev1.SecretList](ctx, management, "").Items,
			}
			manager, err := objectsOf[monitoring.ServiceMonitor](manifest)[0].Job(deployed)
			g.Expect(err).NotTo(HaveOccurred())
			jobs = []monitoring.Job{manager, must(objectsOf[monitoring.PodMonitor](manifest)[0].Job(deployed))}
		}).Should(Succeed())
		prometheus = must(monitoring.Start(ctx, theLab.Supervisor, objectsOf[monitoring.PrometheusRule](manifest)[0], jobs...))
		DeferCleanup(prometheus.Kill)
	})

	It("has each manager and CSI controller scraped, hears of a cluster from the leaders alone, and gets no alert", func(ctx context.Context) {
		await(ctx, "up", 1, 1, 1, 1)
		await(ctx, "berth_manager_leader", 1, 0)
		await(ctx, "berth_csi_leader"+ours, 1, 0)
		await(ctx, "berth_cluster_machines"+ours, 1)
		await(ctx, "berth_cluster_longest_wait_seconds"+ours, 0, 0, 0, 0, 0)
		await(ctx, "berth_csi_attachments_waiting"+ours, 0, 0)
		await(ctx, "round(berth_cluster_credential_lifetime_seconds"+ours+" / 86400)", 7, 7)
		await(ctx, `ALERTS{namespace=~"watched|"}`)
	})

	It("sees storage against its limit, an attach that no call works on, and an orphan", func(ctx context.Context) {
		edit(ctx, management, must(user.Bridge(ctx)), func(b *infrav1.StorageBridge) { b.Spec.Limits.Storage = new(resource.MustParse("2Gi")) })
		volume = must(user.AddVolume(ctx, "data", "", ""))
		await(ctx, "berth_cluster_storage_used_bytes"+ours, 1<<30)
		await(ctx, "berth_cluster_limit_used_ratio"+ours, 0.5)

		// The attacher makes no call for a PersistentVolume that does not exist.
		Expect(user.Create(ctx, &storagev1.VolumeAttachment{ObjectMeta: named("", "stuck"), Spec: storagev1.VolumeAttachmentSpec{
			Attacher: infrav1.CSIDriverName, NodeName: "worker", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("absent")},
		}})).To(Succeed())
		await(ctx, `berth_csi_attachment_longest_wait_seconds{operation="attach"} > bool 0`, 1)

		// A volume whose PersistentVolume is removed by force.
		strip := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
		Expect(user.Client.Delete(ctx, volume.Pod)).To(Succeed())
		Eventually(ctx, attachmentsOf(user, volume)).Should(BeEmpty())
		Expect(user.Client.Delete(ctx, volume.PV)).To(Succeed())
		Expect(user.Patch(ctx, volume.PV, strip)).To(Succeed())
		await(ctx, "berth_cluster_orphaned_volumes"+ours, 1)
		Expect(listedStates(ctx, theLab.Management, user.Namespace)).To(HaveKeyWithValue(volume.DataVolume.Name, BeEquivalentTo("orphaned")))
	})

	It("is alerted to a blocked drain and a machine without a place, also across a change of leader, until each is mended", func(ctx context.Context) {
		setPolicy := func(policy infrav1.LiveMigration) {
			edit(ctx, management, must(user.KubevirtCluster(ctx)), func(c *infrav1.KubevirtCluster) { c.Spec.Evacuation.LiveMigration = policy })
		}
		setPolicy(infrav1.LiveMigrationRequired)
		Expect(user.AddMachine(ctx, "torn", on(storage.ZoneA, storage.ZoneB))).To(Succeed())
		startDrain(user.Cluster, hosts.Name(hosts.ZoneA, 1))
		Eventually(ctx, alerts).Should(ConsistOf(blocked, unplaced))

		if must(prometheus.Values(ctx, fmt.Sprintf(`max_over_time(berth_manager_leader{pod=%q}[1h])`, managers[0].Name)))[0] == 0 {
			slices.Reverse(managers)
		}
		managers[0].Stop()
		for _, gauge := range []string{"berth_cluster_evacuations_blocked", "berth_cluster_orphaned_volumes"} {
			await(ctx, fmt.Sprintf(`%s{pod=%q,cluster="web"}`, gauge, managers[1].Name), 1)
		}
		// The series holds the time at which the alert began.
		await(ctx, `changes(ALERTS_FOR_STATE{alertname="BerthEvacuationBlocked"}[1h])`, 0)

		setPolicy(infrav1.LiveMigrationPreferred)
		Eventually(ctx, alerts).Should(ConsistOf(unplaced))
	})

	It("has a dashboard whose every query has an answer", func(ctx context.Context) {
		var board dashboard
		Expect(json.Unmarshal([]byte(objectsOf[corev1.ConfigMap](manifest)[0].Data["berth.json"]), &board)).To(Succeed())
		chosen := map[string]string{"namespace": "watched", "cluster": "web", "__rate_interval": "5m"}
		expand := func(query string) string { return os.Expand(query, func(name string) string { return chosen[name] }) }
		for _, variable := range board.Templating.List {
			if variable.Type == "query" {
				parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(expand(variable.Query))
				values, _, err := prometheus.LabelValues(ctx, parts[2], parts[1:2], time.Time{}, time.Time{})
				Expect(values, err).To(ContainElement(BeEquivalentTo(chosen[variable.Name])))
			}
		}
		Expect(board.Panels).NotTo(BeEmpty())
		for _, panel := range board.Panels {
			for _, target := range panel.Targets {
				Eventually(ctx, prometheus.Values).WithArguments(expand(target.Expr)).ShouldNot(BeEmpty(), panel.Title)
			}
		}
	})

	It("has rules that evaluate and name only metrics that exist, and a manual that lists every metric", func(ctx context.Context) {
		names, _, err := prometheus.LabelValues(ctx, model.MetricNameLabel, []string{`{__name__=~"berth_.+"}`}, time.Time{}, time.Time{})
		Expect(err).NotTo(HaveOccurred())
		for _, group := range must(prometheus.Rules(ctx)).Groups {
			for _, rule := range group.Rules {
				Expect(rule).To(HaveField("Health", BeEquivalentTo(promv1.RuleHealthGood)))
				for _, name := range regexp.MustCompile(`berth_\w+`).FindAllString(rule.(promv1.AlertingRule).Query, -1) {
					Expect(names).To(ContainElement(BeEquivalentTo(name)))
				}
			}
		}
		manual := string(must(os.ReadFile(testenv.Path("docs", "reference", "metrics.md"))))
		for _, name := range names {
			Expect(manual).To(ContainSubstring("| `%s` |", regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(string(name), "")))
		}
	})

	It("loses a cluster's series with the cluster, and is told of the orphan that it left, and when no manager leads", func(ctx context.Context) {
		DeferCleanup(remove, user.Infra.Client, volume.DataVolume)
		Expect(user.Client.Delete(ctx, &storagev1.VolumeAttachment{ObjectMeta: named("", "stuck")})).To(Succeed())
		Expect(user.Cluster.Delete(ctx)).To(Succeed())
		await(ctx, `{__name__=~"berth_cluster_.+",namespace="watched"}`)
		await(ctx, `ALERTS{alertname="BerthVolumesLeftBehind",alertstate="firing"}`, 1)
		managers[1].Stop()
		await(ctx, `ALERTS{alertname="BerthManagerDown"}`, 1)
	})
})
