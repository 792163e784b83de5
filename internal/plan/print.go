package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/printable"
)

// Formats are the ways to print a plan, by name.
var Formats = map[string]func(io.Writer, Plan) error{"table": printTables, "json": printJSON, "yaml": printYAML}

func printJSON(w io.Writer, p Plan) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(p)
}

func printYAML(w io.Writer, p Plan) error {
	text, err := yaml.Marshal(p)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

func printTables(w io.Writer, p Plan) error {
	machines := table{{"MACHINE", "NAMESPACE", "INFRA", "REGION", "ZONE", "MIGRATION", "REASON"}}
	obstacles := table{{"CANNOT MOVE FREELY", "NAMESPACE", "BY", "REASON"}}
	for _, m := range p.Machines {
		reason := m.Reason
		if m.Error != "" {
			reason = "CANNOT BE PLACED: " + m.Error
		}
		machines = append(machines, []string{m.Kind + "/" + m.Name, m.Namespace, m.Infra, cmp.Or(m.Region, "-"), cmp.Or(m.Zone, "-"), m.migration(), reason})
		obstacles = append(obstacles, m.obstacles()...)
	}
	classes := table{{"TENANT CLASS", "BRIDGE", "INFRA", "INFRA CLASS", "REACH", "ZONES", "MIGRATION", "REASON"}}
	for _, c := range p.Classes {
		classes = append(classes, []string{c.title(), c.Bridge, c.Infra, c.InfraClass, string(c.Reach), c.zones(), c.migration(), c.Reason})
	}
	withheld := table{{"WITHHELD", "BRIDGE", "INFRA", "REASON", "MESSAGE"}}
	for _, c := range p.Withheld {
		withheld = append(withheld, []string{c.InfraClass, c.Bridge, c.Infra, c.Reason, c.Message})
	}
	notes := table{{"NOTES"}}
	for _, note := range p.Notes {
		notes = append(notes, []string{note})
	}

	var parts []string
	if len(p.Machines) == 0 {
		parts = append(parts, "No machines found.\n")
	}
	for _, t := range []table{machines, obstacles, classes, withheld, notes} {
		if len(t) > 1 {
			parts = append(parts, t.String())
		}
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
	if c.Reach == infrav1.ReachZonal && len(c.Zones) == 0 {
		return "(the hosts')"
	}
	return cmp.Or(strings.Join(c.Zones, ","), "-")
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

// table is a header and its rows.
type table [][]string

// String leaves out the columns that are empty in every row.
func (t table) String() string {
	var used []int
	for column := range t[0] {
		if slices.ContainsFunc(t[1:], func(row []string) bool { return row[column] != "" }) {
			used = append(used, column)
		}
	}
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t {
		cells := make([]string, len(used))
		for i, column := range used {
			cells[i] = printable.Line(row[column])
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // A Builder takes everything.
	return text.String()
}
