package lab

import (
	"os"

	"github.com/capi-berth/berth/internal/testenv"
)

// PreviousImage stands for the program of the earlier Berth that hack/previous.mk builds.
const PreviousImage = previousRepository + ":lab"

const previousRepository = "lab.invalid/berth-previous"

// PreviousBinary is the path of the earlier Berth's program.
func PreviousBinary() string { return testenv.Path("bin", "previous", "bin", "berth") }

// PreviousChart is the path of the earlier Berth's chart.
func PreviousChart() string { return testenv.Path("bin", "previous", "charts", "berth") }

// HasPrevious is false in a clone that lacks the earlier Berth's commit.
func HasPrevious() bool {
	_, err := os.Stat(PreviousBinary())
	return err == nil
}
