package monitoring_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/monitoring"
)

// Every story has these times, in minutes. The cause lasts from onset to mended. From restart, no process is scraped for four
// minutes, and then other Pods have taken over, with their counters at zero.
const onset, restart, back, mended, end = 20, 160, 164, 200, 280

const cluster = `namespace="team",cluster="web"`

// series gives the value at a minute, or false for none.
type series func(minute int) (float64, bool)

func during(healthy, troubled float64) series {
	return func(minute int) (float64, bool) {
		if minute >= onset && minute < mended {
			return troubled, true
		}
		return healthy, true
	}
}

func always(value float64) series { return during(value, value) }

func waited(minute int) (float64, bool) { return during(0, float64(minute-onset)*60)(minute) }

// missing is 1 but for the trouble.
func missing(minute int) (float64, bool) { return 1, minute < onset || minute >= mended }

// counting turns what each minute adds into a counter.
func counting(each series) series {
	return func(minute int) (sum float64, _ bool) {
		for m := minute; m > 0 && m != back; m-- {
			value, _ := each(m)
			sum += value
		}
		return sum, true
	}
}

// A healthy fleet is busy: machines start and leave hosts, volumes attach, some calls fail, and tokens are renewed.
var healthy = map[string]series{
	`berth_manager_leader{}`: always(1),
	`berth_cluster_longest_wait_seconds{` + cluster + `,wait="machine"}`:            always(600),
	`berth_cluster_longest_wait_seconds{` + cluster + `,wait="bridge"}`:             always(600),
	`berth_cluster_longest_wait_seconds{` + cluster + `,wait="evacuation"}`:         always(3600),
	`berth_cluster_longest_wait_seconds{` + cluster + `,wait="fencing"}`:            always(120),
	`berth_cluster_longest_wait_seconds{` + cluster + `,wait="infra"}`:              always(60),
	`berth_cluster_bridges{` + cluster + `}`:                                        always(1),
	`berth_cluster_bridges_not_ready{` + cluster + `}`:                              always(0),
	`berth_cluster_limit_used_ratio{` + cluster + `,resource="storage"}`:            always(0.8),
	`berth_csi_leader{` + cluster + `}`:                                             always(1),
	`berth_csi_attachment_longest_wait_seconds{` + cluster + `,operation="detach"}`: always(300),
	calls("OK"):          counting(always(10)),
	calls("Unavailable"): counting(always(1)),
	// A token of an hour, at the end of its first half.
	`berth_cluster_credential_lifetime_seconds{` + cluster + `,credential="csi-infra"}`:         always(3600),
	`berth_cluster_credential_expiry_timestamp_seconds{` + cluster + `,credential="csi-infra"}`: func(minute int) (float64, bool) { return float64(minute+30) * 60, true },
	// A certificate of a year, with a month to go.
	`berth_cluster_credential_lifetime_seconds{` + cluster + `,credential="infra"}`:         always(365 * 86400),
	`berth_cluster_credential_expiry_timestamp_seconds{` + cluster + `,credential="infra"}`: always(30 * 86400),
}

func calls(code string) string {
	return `berth_csi_call_duration_seconds_count{` + cluster + `,method="CreateVolume",code="` + code + `"}`
}

type story struct {
	changes map[string]series
	// labels are those of the alert, beside its name and severity.
	labels string
	// The alert fires this many minutes after the onset and not five earlier, and ends this many after the mending.
	fires, clears int
}

func gauge(name string, values series, fires int) story {
	return story{map[string]series{name + `{` + cluster + `}`: values}, cluster, fires, 1}
}

func wait(name string, fires int) story {
	return story{map[string]series{`berth_cluster_longest_wait_seconds{` + cluster + `,wait="` + name + `"}`: waited}, cluster, fires, 1}
}

var stories = map[string]story{
	"BerthManagerDown":             {map[string]series{`berth_manager_leader{}`: missing, `berth_manager_leader{copy="standby"}`: always(0)}, "", 6, 1},
	"BerthInfraUnreachable":        wait("infra", 6),
	"BerthMachineNotReady":         wait("machine", 16),
	"BerthWaitingForFencing":       wait("fencing", 6),
	"BerthEvacuationSlow":          wait("evacuation", 121),
	"BerthBridgeNotReady":          wait("bridge", 16),
	"BerthMachineCannotBePlaced":   gauge("berth_cluster_machines_unplaceable", during(0, 2), 1),
	"BerthEvacuationBlocked":       gauge("berth_cluster_evacuations_blocked", during(0, 1), 1),
	"BerthVolumesOrphaned":         gauge("berth_cluster_orphaned_volumes", during(0, 3), 61),
	"BerthCSIControllerNotScraped": gauge("berth_csi_leader", missing, 16),
	"BerthCSIControllerIdle": {map[string]series{
		`berth_csi_leader{` + cluster + `}`: during(1, 0), `berth_csi_leader{` + cluster + `,copy="standby"}`: always(0),
		`berth_csi_leader{namespace="team",cluster="neighbour"}`: always(1),
	}, cluster, 6, 1},
	"BerthAttachmentStuck": {
		map[string]series{`berth_csi_attachment_longest_wait_seconds{` + cluster + `,operation="detach"}`: waited}, cluster + `,operation="detach"`, 11, 1,
	},
	"BerthStorageNearLimit": {
		map[string]series{`berth_cluster_limit_used_ratio{` + cluster + `,resource="storage"}`: during(0.8, 0.9)}, cluster + `,resource="storage"`, 16, 1,
	},
	// It is not renewed, and so expires half an hour after the onset.
	"BerthCredentialExpiring": {map[string]series{
		`berth_cluster_credential_expiry_timestamp_seconds{` + cluster + `,credential="csi-infra"}`: func(minute int) (float64, bool) {
			return during(float64(minute+30)*60, (onset+30)*60)(minute)
		},
	}, cluster + `,credential="csi-infra"`, 16, 1},
	"BerthCSICallsFailing": {map[string]series{calls("Unavailable"): counting(during(1, 1000))}, cluster + `,method="CreateVolume"`, 16, 11},
	"BerthProvisioningSlow": {map[string]series{
		`berth_machine_provisioning_seconds_bucket{le="512"}`:  counting(during(1, 0)),
		`berth_machine_provisioning_seconds_bucket{le="1024"}`: counting(always(1)),
		`berth_machine_provisioning_seconds_bucket{le="+Inf"}`: counting(always(1)),
	}, "", 4, 60},
}

// unitTest is the file that promtool test rules reads.
type unitTest struct {
	RuleFiles []string    `json:"rule_files"`
	Interval  string      `json:"evaluation_interval"`
	Tests     []testGroup `json:"tests"`
}

type testGroup struct {
	Interval string  `json:"interval"`
	Input    []input `json:"input_series"`
	Checks   []check `json:"promql_expr_test"`
}

type input struct {
	Series string `json:"series"`
	Values string `json:"values"`
}

type check struct {
	Expr    string   `json:"expr"`
	At      string   `json:"eval_time"`
	Samples []sample `json:"exp_samples"`
}

type sample struct {
	Labels string  `json:"labels"`
	Value  float64 `json:"value"`
}

// scraped returns what Prometheus stores of a series from one Pod, which it marks stale once that no longer has it.
func scraped(name string, values series, pod string, from, to int) input {
	var words []string
	had := false
	for minute := range end + 1 {
		value, has := values(minute)
		word := "_"
		if has = has && minute >= from && minute < to; has {
			word = strconv.FormatFloat(value, 'f', -1, 64)
		} else if had {
			word = "stale"
		}
		words, had = append(words, word), has
	}
	return input{strings.Replace(name, "{", `{pod="`+pod+`",`, 1), strings.Join(words, " ")}
}

func inputs(changes map[string]series) (all []input) {
	merged := maps.Clone(healthy)
	maps.Copy(merged, changes)
	for name, values := range merged {
		all = append(all, scraped(name, values, "first", 0, restart), scraped(name, values, "second", back, end+1))
	}
	return all
}

// firing expects that alerts fired at so many of the minutes from first to last.
func firing(first, last int, alerts ...sample) check {
	return check{
		Expr: fmt.Sprintf(`sum without (alertstate, severity) (count_over_time(ALERTS{alertstate="firing"}[%ds]))`, (last-first)*60+30),
		At:   fmt.Sprint(last, "m"), Samples: alerts,
	}
}

func throughout(first, last int, alert, labels string) check {
	return firing(first, last, sample{fmt.Sprintf(`{alertname=%q,%s}`, alert, labels), float64(last - first + 1)})
}

func read(g *WithT, path ...string) []byte {
	text, err := os.ReadFile(testenv.Path(path...))
	g.Expect(err).NotTo(HaveOccurred())
	return text
}

func rules(g *WithT) (file []byte, alerts []string) {
	var rule monitoring.PrometheusRule
	g.Expect(yaml.UnmarshalStrict(read(g, "examples", "monitoring", "alerts.yaml"), &rule)).To(Succeed())
	var spec struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	g.Expect(yaml.Unmarshal(rule.Spec, &spec)).To(Succeed())
	for _, group := range spec.Groups {
		for _, rule := range group.Rules {
			alerts = append(alerts, rule.Alert)
		}
	}
	return rule.Spec, alerts
}

func promtool(t *testing.T, group testGroup) {
	t.Parallel()
	g, dir := NewWithT(t), t.TempDir()
	file, _ := rules(g)
	test, err := yaml.Marshal(unitTest{RuleFiles: []string{"rules.yaml"}, Interval: group.Interval, Tests: []testGroup{group}})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(os.WriteFile(filepath.Join(dir, "rules.yaml"), file, 0o600)).To(Succeed())
	g.Expect(os.WriteFile(filepath.Join(dir, "test.yaml"), test, 0o600)).To(Succeed())
	out, err := exec.CommandContext(t.Context(), controlplane.Tool("promtool"), "test", "rules", filepath.Join(dir, "test.yaml")).CombinedOutput()
	g.Expect(err).NotTo(HaveOccurred(), "%s", out)
}

func TestAHealthyFleetRaisesNoAlertAlsoAcrossARestart(t *testing.T) {
	promtool(t, testGroup{"1m", inputs(nil), []check{firing(0, end)}})
}

func TestEachAlertFiresAloneStaysOnAcrossARestartAndClears(t *testing.T) {
	for alert, s := range stories {
		t.Run(alert, func(t *testing.T) {
			promtool(t, testGroup{"1m", inputs(s.changes), []check{
				firing(0, onset+s.fires-5), throughout(onset+s.fires, mended-1, alert, s.labels), firing(mended+s.clears, end),
			}})
		})
	}
}

func TestAnAlertEndsTenMinutesAfterItsClusterHasGone(t *testing.T) {
	blocked := gauge("berth_cluster_evacuations_blocked", func(minute int) (float64, bool) { return 1, minute < onset }, 0)
	promtool(t, testGroup{"1m", inputs(blocked.changes), []check{throughout(0, onset, "BerthEvacuationBlocked", cluster), firing(onset+10, end)}})
}

func TestVolumesThatADeletionLeftAreToldOfForADayAlsoAcrossARestart(t *testing.T) {
	const alert = `count(ALERTS{alertname="BerthVolumesLeftBehind",alertstate="firing"})`
	on := []sample{{"{}", 1}}
	promtool(t, testGroup{"1h", []input{
		{`berth_deleted_cluster_orphans_total{pod="first"}`, "0 0 2 2 stale"}, {`berth_deleted_cluster_orphans_total{pod="second"}`, "_ _ _ _ 0x30"},
	}, []check{{alert, "1h", nil}, {alert, "2h", on}, {alert, "24h", on}, {alert, "26h", nil}}})
}

func TestEveryAlertHasAStoryAndARemedyInTheGuide(t *testing.T) {
	g := NewWithT(t)
	_, alerts := rules(g)
	g.Expect(alerts).To(ConsistOf(append(slices.Collect(maps.Keys(stories)), "BerthVolumesLeftBehind")))
	for _, alert := range alerts {
		g.Expect(string(read(g, "docs", "guides", "monitoring.md"))).To(ContainSubstring("| `" + alert + "` |"))
	}
}
