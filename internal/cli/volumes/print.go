package volumes

import (
	"cmp"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/capi-berth/berth/internal/cli/printable"
)

// Formats are the ways to print an inventory, by name.
var Formats = map[string]func(io.Writer, *Inventory) error{"table": printTables, "json": printable.JSON[*Inventory]}

func printTables(w io.Writer, inv *Inventory) error {
	volumes := printable.Table{{"VOLUME", "CLUSTER", "CLAIM", "CLASS", "SIZE", "ZONE", "POLICY", "STATE", "VM"}}
	for _, e := range inv.Volumes {
		volumes = append(volumes, row(e.Name, cmp.Or(e.Cluster, e.ClusterID), e.Claim, cmp.Or(e.Class, e.InfraClass), e.size(),
			strings.Join(e.Zones, ","), string(e.Policy), string(e.State), strings.Join(e.VMs, ",")))
	}
	snapshots := printable.Table{{"SNAPSHOT", "CLUSTER", "VOLUME", "SIZE", "POLICY", "STATE"}}
	for _, e := range inv.Snapshots {
		snapshots = append(snapshots, row(e.Name, cmp.Or(e.Cluster, e.ClusterID), e.Source, e.size(), string(e.Policy), string(e.State)))
	}
	_, err := io.WriteString(w, cmp.Or(printable.Tables(volumes, snapshots), "No bridged volumes found.\n"))
	return err
}

func row(cells ...string) []string {
	for i := range cells {
		cells[i] = cmp.Or(cells[i], "-")
	}
	return cells
}

func (e *Entry) size() string { return resource.NewQuantity(e.Size, resource.BinarySI).String() }
