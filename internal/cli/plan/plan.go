// Package plan works out what the controllers would decide, with their own rules and without changing anything.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/site"
)

// Plan is the output of `berth plan`. Its JSON is a public contract: fields may be added, and no list is ever null.
type Plan struct {
	Machines []Machine  `json:"machines"`
	Classes  []Class    `json:"classes"`
	Withheld []Withheld `json:"withheld"`
	// Unmatched are the names and patterns in a StorageBridge that fit no class.
	Unmatched []Unmatched `json:"unmatched"`
	// Notes tell where the plan rests on less than the controllers would know.
	Notes []string `json:"notes"`

	// Incomplete is true if an infra cluster could not be read, so that part of the plan is missing.
	Incomplete bool `json:"-"`

	workers []worker
}

// Machine is the placement of a KubevirtMachine, a KubevirtMachineTemplate or a MachineDeployment.
type Machine struct {
	Kind          string   `json:"kind"`
	Namespace     string   `json:"namespace,omitempty"`
	Name          string   `json:"name"`
	FailureDomain string   `json:"failureDomain,omitempty"`
	Region        string   `json:"region"`
	Zone          string   `json:"zone"`
	Zones         []string `json:"zones"`
	// Affinity is what Berth adds to the template's own.
	Affinity []corev1.NodeSelectorTerm `json:"affinity"`
	Reason   string                    `json:"reason"`
	Error    string                    `json:"error"`
	// ErrorReason is the reason of the condition that would report Error.
	ErrorReason string `json:"errorReason,omitempty"`
	// Mobility is left out for a machine that cannot be placed.
	*Mobility
	// Infra tells which cluster was read. It is empty for files.
	Infra string `json:"infra,omitempty"`
}

// Origin tells entries apart when there are several tenants.
type Origin struct {
	// Bridge names the StorageBridge. It is empty for the assumed one.
	Bridge string `json:"bridge,omitempty"`
	// Infra tells which cluster was read. It is empty for files.
	Infra string `json:"infra,omitempty"`
}

// Class is a class that a tenant gets.
type Class struct {
	infrav1.PropagatedClass
	// Regions and Zones hide the embedded fields, which are left out when they are empty.
	Regions []string `json:"regions"`
	Zones   []string `json:"zones"`
	Origin
}

// Withheld is an infra class that a tenant does not get.
type Withheld struct {
	infrav1.WithheldClass
	Origin
}

// Unmatched is an entry of a StorageBridge that has no effect.
type Unmatched struct {
	classes.Unmatched
	Origin
}

// Source is where a plan comes from.
type Source interface {
	// Objects returns those of the management cluster.
	Objects() []client.Object
	// Decide places a machine, and returns notes on what could not be read.
	Decide(context.Context, site.Site, topology.Request) (topology.Decision, []string, error)
	// Classes returns an infra cluster's storage, and notes on what could not be read.
	Classes(context.Context, site.Site, topology.Keys) (classes.Infra, []string, error)
	// Describe names an infra cluster for a person.
	Describe(site.Site) string
}

// Make returns the whole plan. What goes wrong for one object is part of it.
func Make(ctx context.Context, source Source, keys topology.Keys) Plan {
	p := Plan{Machines: []Machine{}, Classes: []Class{}, Withheld: []Withheld{}, Unmatched: []Unmatched{}, Notes: []string{}}
	objects := newIndex(source.Objects())
	for _, s := range objects.subjects() {
		p.place(ctx, source, s, keys)
	}
	bridges := all[*infrav1.StorageBridge](objects)
	if len(bridges) == 0 {
		p.propagate(ctx, source, &infrav1.StorageBridge{}, site.Parents{}.Default(""), keys)
	}
	for _, bridge := range bridges {
		at, _ := objects.parents(bridge.Namespace, bridge.Spec.ClusterName).OfBridge(bridge, nil)
		p.propagate(ctx, source, bridge, at, keys)
	}
	slices.SortFunc(p.Machines, func(a, b Machine) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	slices.Sort(p.Notes)
	p.Notes = slices.Compact(p.Notes)
	return p
}

// Unplaced counts the machines that would get no VM.
func (p *Plan) Unplaced() int {
	count := 0
	for _, m := range p.Machines {
		if m.Error != "" {
			count++
		}
	}
	return count
}

func (p *Plan) place(ctx context.Context, source Source, s subject, keys topology.Keys) {
	row := Machine{Kind: s.kind, Namespace: s.object.GetNamespace(), Name: s.object.GetName(), FailureDomain: s.failureDomain}
	decision, err := topology.Decision{}, s.err
	if err == nil {
		var notes []string
		row.Infra = source.Describe(s.site)
		decision, notes, err = source.Decide(ctx, s.site, topology.Request{Machine: s.spec, FailureDomain: s.failureDomain, Keys: keys})
		p.Notes = append(p.Notes, notes...)
	}
	if err != nil {
		row.Error = err.Error()
		if known := problem.As(err); known != nil {
			row.ErrorReason = known.Reason
		}
		p.Incomplete = p.Incomplete || unreadable(err)
	} else {
		row.Mobility = predict(ctx, source, s, decision, keys)
		if s.worker {
			p.workers = append(p.workers, worker{s, decision})
		}
		if decision.Hosts.Known() && decision.Hosts.Exclude(decision.Spec(s.spec)) {
			p.Notes = append(p.Notes, fmt.Sprintf("no host has the labels that %s %s requires", s.kind, qualified(row.Namespace, row.Name)))
		}
	}
	row.Region, row.Zone, row.Reason = decision.Region, decision.Zone, decision.Reason
	row.Zones, row.Affinity = listOf(decision.Zones), listOf(decision.Affinity)
	p.Machines = append(p.Machines, row)
}

// unreadable tells a cluster that gave no answer from a machine that cannot be placed.
func unreadable(err error) bool {
	known := problem.As(err)
	return known == nil || known.Reason == infrav1.ReasonUnreachable
}

func (p *Plan) propagate(ctx context.Context, source Source, bridge *infrav1.StorageBridge, at site.Site, keys topology.Keys) {
	origin := Origin{Bridge: qualified(bridge.Namespace, bridge.Name), Infra: source.Describe(at)}
	infra, notes, err := source.Classes(ctx, at, keys)
	p.Notes = append(p.Notes, notes...)
	if err != nil {
		p.Notes = append(p.Notes, fmt.Sprintf("the classes of %s are unknown: %v", origin.Infra, err))
	}
	// The controller falls back when it may not read classes, just as when it finds none.
	if err != nil && !apierrors.IsForbidden(err) {
		p.Incomplete = true
		return
	}
	if infra.NeedsWorkers() {
		infra.Workers = workersOf(bridge, p.workers, infra.Hosts)
	}
	if infra.HostsUnread {
		for _, class := range infra.Classes {
			if other := infra.Hosts.Class(&class).OtherKeys; len(other) > 0 && !slices.ContainsFunc(other, topology.NamesHost) {
				p.Notes = append(p.Notes, fmt.Sprintf("class %s selects hosts by %s; add the Nodes to the input to see where that leads", class.Name, other[0]))
			}
		}
	}
	selection := classes.Select(bridge.Spec, infra, nil)
	for _, class := range selection.Classes {
		p.Classes = append(p.Classes, Class{PropagatedClass: class, Regions: listOf(class.Regions), Zones: listOf(class.Zones), Origin: origin})
	}
	for _, class := range selection.Withheld {
		p.Withheld = append(p.Withheld, Withheld{WithheldClass: class, Origin: origin})
	}
	if len(infra.Classes) > 0 {
		for _, entry := range classes.FindUnmatched(bridge.Spec, infra.Classes) {
			p.Unmatched = append(p.Unmatched, Unmatched{entry, origin})
		}
	}
}

func listOf[T any](items []T) []T { return append([]T{}, items...) }

func qualified(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}
