package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
)

// printTable prints aligned, indented rows between blank lines, with a dash for an empty cell.
func printTable(rows [][]string) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(cell, "-")
		}
		fmt.Fprintln(table, "  "+strings.Join(row, "\t"))
	}
	fmt.Fprintln(table)
	table.Flush()
}
