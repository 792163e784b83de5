package main

import (
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
)

func TestDeadLinksAndMissingReasonsAreFound(t *testing.T) {
	NewWithT(t).Expect(check(fstest.MapFS{
		"README.md":    {Data: []byte("[a](docs/a.md#a-machines-life) [b](docs/b.md) [c](docs/a.md#gone) [d](https://example.com) [e](api)\n```\n[f](code.md)\n```")},
		"docs/a.md":    {Data: []byte("## A machine's `life`\n`Known` [up](../README.md) [here](#a-machines-life) [there](#other)")},
		"api/types.go": {Data: []byte("const (\n\tReasonKnown   = \"Known\"\n\tReasonMissing = \"Missing\"\n)")},
	})).To(HaveExactElements(
		"README.md: the link docs/a.md#gone leads nowhere",
		"README.md: the link docs/b.md leads nowhere",
		"api/types.go: the reason Missing is not in the manual",
		"docs/a.md: the link #other leads nowhere",
	))
}
