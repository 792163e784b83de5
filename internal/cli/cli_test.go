package cli

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/cobra"
)

func TestAStrayArgumentIsNeitherASuccessNorAVerdict(t *testing.T) {
	for _, command := range []*cobra.Command{Credentials(), Doctor(), Plan(), Verify()} {
		t.Run(command.Name(), func(t *testing.T) {
			root := &cobra.Command{Use: "berth"}
			root.AddCommand(command)
			NewWithT(t).Expect(execute(t, root, "", command.Name(), "rabc")).To(And(
				HaveField("Status", 2), HaveField("Error", ContainSubstring(`"rabc"`)), HaveField("Output", BeEmpty())))
		})
	}
}
