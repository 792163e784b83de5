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
	seconds      = unit{"%.2f s", float64(time.Second)}
	milliseconds = unit{"%.2f ms", float64(time.Millisecond)}
	mebibytes    = unit{"%.1f MiB", 1 << 20}
	count        = unit{"%.2f", 1}
)

// none marks a cell without a figure.
var none = math.NaN()

// row has one figure of each kind for each round.
type row struct {
	work                    string
	unit                    unit
	measured, floor, target []float64
}

type table struct {
	rows  []*row
	notes []string
}

func (t *table) add(work string, unit unit, measured, floor, target float64) {
	i := slices.IndexFunc(t.rows, func(r *row) bool { return r.work == work })
	if i < 0 {
		i, t.rows = len(t.rows), append(t.rows, &row{work: work, unit: unit})
	}
	r := t.rows[i]
	r.measured, r.floor, r.target = append(r.measured, measured), append(r.floor, floor), append(r.target, target)
}

func (t *table) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, "WORK\tMEASURED\tFLOOR\tTARGET\t")
	for _, r := range t.rows {
		verdict := ""
		measured, target := median(r.measured), median(r.target)
		if measured <= target {
			verdict = "holds"
		} else if measured > target {
			verdict = "MISSED"
		}
		fmt.Fprintln(w, strings.Join([]string{r.work, r.unit.cell(r.measured), r.unit.cell(r.floor), r.unit.cell(r.target), verdict}, "\t"))
	}
	_ = w.Flush() // There is nowhere else to say it.
	for _, note := range t.notes {
		fmt.Fprint(out, "\n", note)
	}
}

// cell gives the median, and the range if there is one.
func (u unit) cell(values []float64) string {
	if math.IsNaN(values[0]) {
		return "-"
	}
	text := func(value float64) string { return fmt.Sprintf(u.format, value/u.size) }
	if least, most := text(slices.Min(values)), text(slices.Max(values)); least != most {
		return fmt.Sprintf("%s (%s to %s)", text(median(values)), least, most)
	}
	return text(values[0])
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// p99 is by nearest rank.
func p99(samples []time.Duration) float64 {
	return float64(slices.Sorted(slices.Values(samples))[(len(samples)*99+99)/100-1])
}
