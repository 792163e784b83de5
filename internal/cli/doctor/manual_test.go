package doctor

import (
	"fmt"
	"os"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/testenv"
)

func TestTheManualStatesTheVersionsThatAreChecked(t *testing.T) {
	g := NewWithT(t)
	manual, err := os.ReadFile(testenv.Path("docs", "reference", "versions.md"))
	g.Expect(err).NotTo(HaveOccurred())
	for _, s := range []support{kubeVirt, cdi, clusterAPI, managementKubernetes, infraKubernetes, tenantKubernetes} {
		g.Expect(string(manual)).To(ContainSubstring(fmt.Sprintf("| %s | %s | %s.", s.name, s.oldest, s.tested)))
	}
	g.Expect(string(manual)).To(ContainSubstring(fmt.Sprintf("| Kamaji's control plane provider | %s, and %s ", kamajiOldest, kamajiForFlavour)))
}
