package main

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestRoundsAreJudgedByTheirMedianAndShowTheirRange(t *testing.T) {
	var rounds table
	for _, figure := range []float64{12, 7, 8} {
		rounds.add("mostly under", count, figure, none, 9)
		rounds.add("mostly over", count, figure, 6, 7)
	}
	var out strings.Builder
	rounds.print(&out)
	NewWithT(t).Expect(out.String()).To(And(
		MatchRegexp(`mostly under +8.00 \(7.00 to 12.00\) +- +9.00 +holds\n`),
		MatchRegexp(`mostly over +8.00 \(7.00 to 12.00\) +6.00 +7.00 +MISSED\n`),
	))
}
