// Package doctor checks a live setup, and says how to mend what it finds.
package doctor

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/site"
)

// Severity is how bad a finding is.
type Severity string

// What is waiting should end by itself. A warning is something that limits Berth, or that could not be checked. Before a
// switch, a warning is also what would change, and what would stop is broken.
const (
	Fine    Severity = "ok"
	Waiting Severity = "waiting"
	Warning Severity = "warning"
	Broken  Severity = "broken"
)

// Finding is the result of one check. Unless it is fine, it has a remedy.
type Finding struct {
	Subject  string   `json:"subject"`
	Severity Severity `json:"severity"`
	Text     string   `json:"text"`
	Remedy   string   `json:"remedy,omitempty"`
	// Objects are all those of a cluster that the finding is about, as Kind/name. The text names only the first few.
	Objects []string `json:"objects,omitempty"`
}

// Options describe the manager whose setup is checked.
type Options struct {
	// Namespace is empty for all.
	Namespace string
	// Manager is the user whose permissions count on a local infra cluster.
	Manager string
	Keys    topology.Keys
	Policy  infracluster.Policy
	// Switch says that the manager is yet to take over from CAPK.
	Switch bool
}

type examination struct {
	Options
	config   *rest.Config
	client   client.Client
	reader   *site.Reader
	subject  string
	findings []Finding
}

// Examine changes nothing. It fails only if the management cluster cannot be read.
func Examine(ctx context.Context, config *rest.Config, options Options) ([]Finding, error) {
	bounded := rest.CopyConfig(config)
	bounded.Timeout = site.ReadTimeout
	c, err := client.New(bounded, client.Options{Scheme: scheme.Scheme})
	if err != nil {
		return nil, err
	}
	e := &examination{Options: options, config: config, client: c, reader: site.NewReader(ctx, config, options.Policy)}
	if err := e.checkCRDs(ctx); err != nil {
		return nil, fmt.Errorf("cluster %s: %w", config.Host, err)
	}
	e.checkKubernetes(managementKubernetes, config)
	e.checkClusterAPI(ctx)
	e.checkKamaji(ctx)
	objects, err := e.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", config.Host, err)
	}
	sites, checked := objects.sites(options), map[string]bool{}
	e.checkGrants(ctx, sites)
	if e.Switch {
		e.checkCAPK(ctx)
	}
	for _, s := range sites {
		if !checked[s.Credential()] {
			checked[s.Credential()] = true
			e.checkInfra(ctx, e.onceGranted(s), objects)
		}
	}
	if e.Switch {
		e.checkSwitch(ctx, objects)
	} else {
		e.checkClusters(ctx, objects)
	}
	return e.findings, nil
}

func (e *examination) fine(format string, args ...any) {
	e.found(Fine, fmt.Sprintf(format, args...), "")
}

func (e *examination) found(severity Severity, text, remedy string) {
	e.findings = append(e.findings, Finding{Subject: e.subject, Severity: severity, Text: text, Remedy: remedy})
}
