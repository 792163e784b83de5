package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// clusterctl has no conditionals, and takes ${V:+text} for a default. But ${V/${V:=-}/text} replaces V's whole value with
// the text, and finds no dash to replace in an empty one.
func replacing(variable string) string { return fmt.Sprintf("${%s/${%[1]s:=-}/", variable) }

// ifSet begins text that is left out unless the variable is set, and endIf ends it. The text is the default of a variable that
// no shell can set, as only a default may mix text and variables. It may have no closing brace of its own.
func ifSet(variable string) string { return replacing(variable) + "${0:=" }
func endIf() string                { return "}}" }

// unlessSet makes a comment of the rest of its line if the variable is set.
func unlessSet(variable string) string { return replacing(variable) + "#}" }

var (
	conditional = regexp.MustCompile(`\$\{([A-Z_]+)/\$\{`)
	// fallback is a variable that stands in another's default, and nowhere else.
	fallback = regexp.MustCompile(`\$\{STORAGE_CLASS_NAME:=\w+}`)
)

// declarations returns comments that name a template's less visible variables. clusterctl lists only those that stand
// outside others, each with the default of its first use.
func declarations(template string) string {
	lines := fallback.FindAllString(template, 1)
	for _, match := range conditional.FindAllStringSubmatch(template, -1) {
		lines = append(lines, fmt.Sprintf(`${%s:=""}`, match[1]))
	}
	slices.Sort(lines)
	return "# make generate writes this file from hack/flavors.\n" +
		"# A substitution that begins with a variable's name twice gives its text only if that is set. Each of these takes a single line:\n#   " +
		strings.Join(slices.Compact(lines), "\n#   ") + "\n"
}
