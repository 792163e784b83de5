// Package printable makes users' text safe for a terminal.
package printable

import (
	"strings"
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
