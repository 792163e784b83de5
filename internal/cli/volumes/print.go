package volumes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/capi-berth/berth/internal/cli/printable"
)

// Formats are the ways to print an inventory, by name.
var Formats = map[string]func(io.Writer, *Inventory) error{"table": printTables, "json": printJSON}

func printJSON(w io.Writer, l *Inventory) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(l)
}

func printTables(w io.Writer, l *Inventory) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cmp.Or(printable.Line(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if len(l.Volumes) == 0 {
		fmt.Fprintln(table, "No bridged volumes found.")
	} else {
		row("VOLUME", "CLUSTER", "CLAIM", "CLASS", "SIZE", "ZONE", "POLICY", "STATE", "VM")
	}
	for _, e := range l.Volumes {
		row(e.Name, cmp.Or(e.Cluster, e.ClusterID), e.Claim, cmp.Or(e.Class, e.InfraClass), e.size(), strings.Join(e.Zones, ","),
			string(e.Policy), string(e.State), strings.Join(e.VMs, ","))
	}
	if len(l.Snapshots) > 0 {
		fmt.Fprintln(table)
		row("SNAPSHOT", "CLUSTER", "VOLUME", "SIZE", "POLICY", "STATE")
	}
	for _, e := range l.Snapshots {
		row(e.Name, cmp.Or(e.Cluster, e.ClusterID), e.Source, e.size(), string(e.Policy), string(e.State))
	}
	return table.Flush()
}

func (e *Entry) size() string { return resource.NewQuantity(e.Size, resource.BinarySI).String() }
