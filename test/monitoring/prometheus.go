package monitoring

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Job is one of Prometheus' scrape_configs.
type Job struct {
	Name        string `json:"job_name"`
	Scheme      string `json:"scheme,omitempty"`
	HonorLabels bool   `json:"honor_labels"`
	SampleLimit int    `json:"sample_limit"`
	Token       string `json:"bearer_token,omitempty"`
	TLS         struct {
		Insecure bool `json:"insecure_skip_verify"`
	} `json:"tls_config"`
	Targets       []target        `json:"static_configs"`
	Relabel       []relabelConfig `json:"relabel_configs,omitempty"`
	MetricRelabel []relabelConfig `json:"metric_relabel_configs,omitempty"`
}

type target struct {
	Addresses []string          `json:"targets"`
	Labels    map[string]string `json:"labels"`
}

type relabelConfig struct {
	SourceLabels []string `json:"source_labels"`
	TargetLabel  string   `json:"target_label,omitempty"`
	Regex        string   `json:"regex,omitempty"`
	Action       string   `json:"action,omitempty"`
}

// Prometheus scrapes and evaluates every two seconds.
type Prometheus struct {
	*controlplane.Process
	promv1.API
}

// Start starts one on loopback. A supervisor can have only one.
func Start(ctx context.Context, supervisor *controlplane.Supervisor, rules PrometheusRule, jobs ...Job) (*Prometheus, error) {
	ruleFile, err := supervisor.WriteFile("prometheus/rules.yaml", rules.Spec)
	if err != nil {
		return nil, err
	}
	scrapes, err := json.Marshal(jobs)
	if err != nil {
		return nil, err
	}
	config, err := supervisor.WriteFile("prometheus/config.yaml",
		fmt.Appendf(nil, "global: {scrape_interval: 2s, evaluation_interval: 2s}\nrule_files: [%q]\nscrape_configs: %s", ruleFile, scrapes))
	if err != nil {
		return nil, err
	}
	address, err := controlplane.FreeAddress(controlplane.Loopback)
	if err != nil {
		return nil, err
	}
	url := "http://" + address.String()
	client, err := api.NewClient(api.Config{Address: url})
	if err != nil {
		return nil, err
	}
	process, err := supervisor.Start(controlplane.Command{Name: "prometheus", Path: controlplane.Tool("prometheus"), Args: []string{
		"--config.file=" + config, "--storage.tsdb.path=" + supervisor.Path("prometheus", "data"), "--web.listen-address=" + address.String(),
	}})
	if err != nil {
		return nil, err
	}
	return &Prometheus{process, promv1.NewAPI(client)}, process.Await(ctx, controlplane.Answers(http.DefaultClient, url+"/-/ready"))
}

// Values returns the present value of each series of a query.
func (p *Prometheus) Values(ctx context.Context, query string) (values []float64, _ error) {
	result, _, err := p.Query(ctx, query, time.Time{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", query, err)
	}
	for _, sample := range result.(model.Vector) {
		values = append(values, float64(sample.Value))
	}
	return values, nil
}
