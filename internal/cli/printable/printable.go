// Package printable makes users' text safe for a terminal.
package printable

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
)

// Line keeps text on one line, and from steering the terminal.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// Table is a header and its rows.
type Table [][]string

// String leaves out the columns that are empty in every row.
func (t Table) String() string {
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
			cells[i] = Line(row[column])
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // A Builder takes everything.
	return text.String()
}

// Tables returns those of the tables that have rows, with an empty line between them.
func Tables(tables ...Table) string {
	var parts []string
	for _, t := range tables {
		if len(t) > 1 {
			parts = append(parts, t.String())
		}
	}
	return strings.Join(parts, "\n")
}

// JSON writes a command's result for a program to read.
func JSON[T any](w io.Writer, result T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
