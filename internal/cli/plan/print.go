package plan

import (
	"cmp"
	"io"
	"strings"

	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/printable"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Formats are the ways to print a plan, by name.
var Formats = map[string]func(io.Writer, Plan) error{"table": printTables, "json": printable.JSON[Plan], "yaml": printYAML}

func printYAML(w io.Writer, p Plan) error {
	text, err := yaml.Marshal(p)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

func printTables(w io.Writer, p Plan) error {
	machines := printable.Table{{"MACHINE", "NAMESPACE", "INFRA", "REGION", "ZONE", "MIGRATION", "REASON"}}
	obstacles := printable.Table{{"CANNOT MOVE FREELY", "NAMESPACE", "BY", "REASON"}}
	for _, m := range p.Machines {
		reason := m.Reason
		if m.Error != "" {
			reason = "CANNOT BE PLACED: " + m.Error
		}
		machines = append(machines, []string{m.Kind + "/" + m.Name, m.Namespace, m.Infra, cmp.Or(m.Region, "-"), cmp.Or(m.Zone, "-"), m.migration(), reason})
		obstacles = append(obstacles, m.obstacles()...)
	}
	classes := printable.Table{{"TENANT CLASS", "BRIDGE", "INFRA", "INFRA CLASS", "REACH", "ZONES", "MIGRATION", "CAN SHARE", "REASON"}}
	for _, c := range p.Classes {
		classes = append(classes, []string{c.title(), c.Bridge, c.Infra, c.InfraClass, string(c.Reach), c.zones(), c.migration(), c.sharing(), c.Reason})
	}
	withheld := printable.Table{{"WITHHELD", "BRIDGE", "INFRA", "REASON", "MESSAGE"}}
	for _, c := range p.Withheld {
		withheld = append(withheld, []string{c.InfraClass, c.Bridge, c.Infra, c.Reason, c.Message})
	}
	unmatched := printable.Table{{"NO EFFECT", "BRIDGE", "INFRA"}}
	for _, entry := range p.Unmatched {
		unmatched = append(unmatched, []string{entry.String(), entry.Bridge, entry.Infra})
	}
	notes := printable.Table{{"NOTES"}}
	for _, note := range p.Notes {
		notes = append(notes, []string{note})
	}

	var parts []string
	if len(p.Machines) == 0 {
		parts = append(parts, "No machines found.\n")
	}
	if tables := printable.Tables(machines, obstacles, classes, withheld, unmatched, notes); tables != "" {
		parts = append(parts, tables)
	}
	_, err := io.WriteString(w, strings.Join(parts, "\n"))
	return err
}

func (c Class) title() string {
	switch {
	case c.Default:
		return c.Name + " (default)"
	case c.Alias:
		return c.Name + " (alias)"
	}
	return c.Name
}

func (c Class) zones() string {
	if len(c.Places) > 0 {
		return topology.Places(c.Places).String()
	}
	if c.Reach == infrav1.ReachZonal && len(c.Zones) == 0 {
		return "(the hosts')"
	}
	return cmp.Or(strings.Join(c.Zones, ","), "-")
}

func (c Class) sharing() string {
	if c.CanShare {
		return "yes"
	}
	return "no"
}

func (c Class) migration() string {
	switch {
	case c.Fallback:
		return "-"
	case c.BlocksMigration:
		return "blocked"
	}
	return "allowed"
}
