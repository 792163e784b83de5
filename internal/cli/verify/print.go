package verify

import (
	"cmp"
	"io"
	"strings"

	"github.com/capi-berth/berth/internal/cli/printable"
)

// Formats are the ways to print a report, by name.
var Formats = map[string]func(io.Writer, *Report) error{"table": printTables, "json": printable.JSON[*Report]}

func printTables(w io.Writer, r *Report) error {
	results := printable.Table{{"CLASS", "ZONE"}}
	for _, step := range r.Classes[0].Steps {
		results[0] = append(results[0], strings.ToUpper(step.Name))
	}
	causes := printable.Table{{"CLASS", "STEP", "RESULT", "CAUSE"}}
	for _, class := range r.Classes {
		row := []string{class.Name, cmp.Or(class.Zone, "-")}
		for _, step := range class.Steps {
			row = append(row, string(step.Result))
			if step.Result != Passed && !step.implied {
				causes = append(causes, []string{class.Name, step.Name, string(step.Result), step.Message})
			}
		}
		results = append(results, row)
	}
	withheld := printable.Table{{"WITHHELD", "REASON", "MESSAGE"}}
	for _, class := range r.Withheld {
		withheld = append(withheld, []string{class.InfraClass, class.Reason, class.Message})
	}
	leftovers := printable.Table{{"LEFT BEHIND", "TO REMOVE IT"}}
	for _, leftover := range r.Leftovers {
		leftovers = append(leftovers, []string{leftover.Object, leftover.Command})
	}
	notes := printable.Table{{"NOTES"}}
	for _, note := range r.Notes {
		notes = append(notes, []string{note})
	}
	_, err := io.WriteString(w, printable.Tables(results, causes, withheld, leftovers, notes))
	return err
}
