package doctor

import (
	"fmt"
	"strings"
)

// trouble is a finding, less the names of the objects that it is about.
type trouble struct {
	kind         string
	severity     Severity
	text, remedy string
}

// tally gathers the objects that have the same trouble, as all the machines of one template tend to.
type tally struct {
	order []trouble
	names map[trouble][]string
}

func (t *tally) add(name string, found trouble) {
	if t.names == nil {
		t.names = map[trouble][]string{}
	}
	if t.names[found] == nil {
		t.order = append(t.order, found)
	}
	t.names[found] = append(t.names[found], name)
}

func (e *examination) report(t *tally) {
	for _, found := range t.order {
		finding := Finding{Subject: e.subject, Severity: found.severity, Text: naming(found.kind, t.names[found]) + ": " + found.text, Remedy: found.remedy}
		for _, name := range t.names[found] {
			finding.Objects = append(finding.Objects, found.kind+"/"+name)
		}
		e.findings = append(e.findings, finding)
	}
}

func naming(kind string, names []string) string {
	const most = 3
	if len(names) > 1 {
		kind += "s"
	}
	if len(names) > most {
		return fmt.Sprintf("%s %s and %d more", kind, strings.Join(names[:most], ", "), len(names)-most)
	}
	return kind + " " + strings.Join(names, ", ")
}
