package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/capi-berth/berth/internal/cli/printable"
)

// Formats are the ways to print findings, by name.
var Formats = map[string]func(io.Writer, []Finding) error{"text": printText, "json": printJSON}

// Report is the JSON output.
type Report struct {
	// Result is the gravest severity among the findings.
	Result   Severity  `json:"result"`
	Findings []Finding `json:"findings"`
}

// Count returns how many findings have a severity.
func Count(findings []Finding, severity Severity) (count int) {
	for _, f := range findings {
		if f.Severity == severity {
			count++
		}
	}
	return count
}

func printJSON(w io.Writer, findings []Finding) error {
	report := Report{Result: Fine, Findings: findings}
	for _, severity := range []Severity{Waiting, Warning, Broken} {
		if Count(findings, severity) > 0 {
			report.Result = severity
		}
	}
	return printable.JSON(w, report)
}

func printText(w io.Writer, findings []Finding) error {
	var text strings.Builder
	var subject string
	for _, f := range findings {
		if f.Subject != subject {
			subject = f.Subject
			fmt.Fprintln(&text, printable.Line(subject))
		}
		fmt.Fprintf(&text, "  %-7s %s\n", f.Severity, printable.Line(f.Text))
		if f.Remedy != "" {
			fmt.Fprintf(&text, "  %-7s remedy: %s\n", "", printable.Line(f.Remedy))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
