package lint

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/testenv"
)

// A rule of .golangci.yml refuses this name, but only under controllers/.
const source = `// Package controllers has one finding.
package controllers

// OnlyMetadata may be declared, but not used.
const OnlyMetadata = true

var _ = OnlyMetadata
`

// Another refuses client-go's retries in all of the product. It goes by the name.
const retrying = `// Package volumes has one finding.
package volumes

var retry struct{ OnError bool }

var _ = retry.OnError
`

func TestACheckoutGetsItsOwnFindings(t *testing.T) {
	g := NewWithT(t)
	linter := os.Getenv("GOLANGCI_LINT")
	g.Expect(linter).To(BeARegularFile(), "run `make test-lint`")
	lint := func(checkout string) string {
		cmd := exec.CommandContext(t.Context(), "make", "lint", "MODULES=.", "GOLANGCI_LINT="+linter)
		cmd.Dir = checkout
		output, err := cmd.CombinedOutput()
		g.Expect(err).To(HaveOccurred(), "%s has no finding: %s", checkout, output)
		return string(output)
	}
	finding := MatchRegexp(`(?m)^controllers/watch\.go:.*\(forbidigo\)$`)

	first, second, moved := checkout(t), checkout(t), filepath.Join(t.TempDir(), "moved")
	g.Expect(lint(first)).To(And(finding, MatchRegexp(`(?m)^volumes/amend\.go:.*retry\.OnError.*\(forbidigo\)$`)))
	g.Expect(lint(second)).To(finding)
	g.Expect(os.Rename(first, moved)).To(Succeed())
	g.Expect(lint(moved)).To(finding)
}

// checkout makes a small module with the project's own lint set-up.
func checkout(t *testing.T) string {
	t.Helper()
	g := NewWithT(t)
	dir := t.TempDir()
	for _, name := range []string{"Makefile", "hack"} {
		g.Expect(os.Symlink(testenv.Path(name), filepath.Join(dir, name))).To(Succeed())
	}
	// A copy, because the rules' paths start at the file that a link points to.
	rules, err := os.ReadFile(testenv.Path(".golangci.yml"))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(os.CopyFS(dir, fstest.MapFS{
		".golangci.yml":        {Data: rules},
		"go.mod":               {Data: []byte("module example.com/checkout\n\ngo 1.26.0\n")},
		"controllers/watch.go": {Data: []byte(source)},
		"volumes/amend.go":     {Data: []byte(retrying)},
	})).To(Succeed())
	return dir
}
