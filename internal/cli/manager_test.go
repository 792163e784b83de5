package cli

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/pflag"

	"github.com/capi-berth/berth/csi-bridge/deploy"
)

func parseDriverFlags(g *WithT, args ...string) *managerFlags {
	flags, fs := &managerFlags{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.registerDriver(fs)
	g.Expect(fs.Parse(args)).To(Succeed())
	return flags
}

func TestEachSidecarHasAFlag(t *testing.T) {
	g := NewWithT(t)
	flags := parseDriverFlags(g, "--csi-provisioner-image=p", "--csi-attacher-image=a", "--csi-resizer-image=r", "--csi-snapshotter-image=s")
	g.Expect(flags.checkDriver()).To(Succeed())
	g.Expect(flags.bridge.Sidecars).To(Equal(deploy.Sidecars{Provisioner: "p", Attacher: "a", Resizer: "r", Snapshotter: "s"}))
}

func TestADriverFlagThatCannotWorkIsNamed(t *testing.T) {
	g := NewWithT(t)
	for flag, value := range map[string]string{
		"--csi-rollout-concurrency": "-1", "--csi-rollout-timeout": "0", "--csi-image": "berth ", "--csi-resizer-image": "a b",
	} {
		g.Expect(parseDriverFlags(g, flag+"="+value).checkDriver()).To(MatchError(HavePrefix(flag)))
	}
}
