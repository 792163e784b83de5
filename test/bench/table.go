package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

type unit struct {
	format string
	size   float64
}

var (
	seconds   = unit{"%.2f s", float64(time.Second)}
	mebibytes = unit{"%.1f MiB", 1 << 20}
	count     = unit{"%.2f", 1}
)

// none marks a cell without a figure.
var none = math.NaN()

type row struct {
	work                    string
	unit                    unit
	measured, floor, target float64
}

type table struct {
	rows  []row
	notes []string
}

func (t *table) add(work string, unit unit, measured, floor, target float64) {
	t.rows = append(t.rows, row{work, unit, measured, floor, target})
}

func (t *table) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, "WORK\tMEASURED\tFLOOR\tTARGET\t")
	for _, r := range t.rows {
		verdict := ""
		if r.measured <= r.target {
			verdict = "holds"
		} else if r.measured > r.target {
			verdict = "MISSED"
		}
		fmt.Fprintln(w, strings.Join([]string{r.work, r.unit.cell(r.measured), r.unit.cell(r.floor), r.unit.cell(r.target), verdict}, "\t"))
	}
	_ = w.Flush() // There is nowhere else to say it.
	for _, note := range t.notes {
		fmt.Fprint(out, "\n", note)
	}
}

func (u unit) cell(value float64) string {
	if math.IsNaN(value) {
		return "-"
	}
	return fmt.Sprintf(u.format, value/u.size)
}

// p99 is by nearest rank.
func p99(samples []time.Duration) float64 {
	return float64(slices.Sorted(slices.Values(samples))[(len(samples)*99+99)/100-1])
}
