package e2e_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
)

// tutorialCommands returns the tutorial's shell blocks. The first installs Berth, and the specs labelled install run it.
func tutorialCommands() (blocks []string) {
	GinkgoHelper()
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(must(os.ReadFile(testenv.Path("docs", "tutorial.md"))), -1) {
		blocks = append(blocks, string(match[1]))
	}
	return blocks
}

// withChart takes the CNI's chart from a folder, as the specs have no network.
func withChart(chart string, blocks ...string) []string {
	GinkgoHelper()
	script := regexp.MustCompile(`flannel --repo \S+ --version \S+`).ReplaceAllLiteralString(strings.Join(blocks, ""), "'"+chart+"'")
	Expect(script).NotTo(ContainSubstring("https://"))
	return []string{script}
}

// runInShell runs blocks in one shell, in a folder that has the clone's templates, and returns what they print.
func runInShell(ctx context.Context, blocks, environment []string) string {
	GinkgoHelper()
	shell := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", strings.Join(blocks, ""))
	shell.Dir = GinkgoT().TempDir()
	shell.Env = append([]string{"HOME=" + shell.Dir}, environment...)
	Expect(os.Symlink(testenv.Path("templates"), filepath.Join(shell.Dir, "templates"))).To(Succeed())
	output, err := shell.CombinedOutput()
	GinkgoWriter.Print(string(output))
	Expect(err).NotTo(HaveOccurred())
	return string(output)
}

// untilCleanup outlasts the node that asks for it, which a spec's own context does not.
func untilCleanup() context.Context {
	ctx, cancel := context.WithCancel(theLab.Context())
	DeferCleanup(cancel)
	return ctx
}

var _ = It("The tutorial leads to a pod with a volume and a drained host, and leaves nothing", Label("tutorial"), func(ctx context.Context) {
	Expect(theLab.ServeUsers(untilCleanup())).To(Succeed())
	DeferCleanup(func(ctx context.Context) error { return theLab.Berth.Restart(ctx) })
	script := withChart(testenv.Path("test", "e2e", "testdata", "cni"), tutorialCommands()[1:]...)
	output := runInShell(ctx, script, lab.Environment(theLab.Management.APIServer))
	for _, shown := range []string{
		`shop-control-plane-\S+ +Ready .* zone-a`, `shop-md-0-\S+ +Ready .* zone-b`, `shop-md-1-\S+ +Ready .* zone-c`, `replicated \(default\) +csi.kubevirt.io`,
		`tutorial/shop +default/data +replicated +1Gi +- +Delete +in use +shop-md-`, `node/host-zone-\S+ drained`, `the VM was restarted to leave host`,
		`daemon set "kube-flannel-ds" successfully rolled out`,
	} {
		Expect(output).To(MatchRegexp(shown))
	}
	Expect(output).To(HaveSuffix("No bridged volumes found.\n"))
})
