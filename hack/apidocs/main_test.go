package main

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestATypeThatOnlySharesAFieldWithOneOfKubernetesIsSpeltOut(t *testing.T) {
	g := NewWithT(t)
	with := func(fields ...string) schema {
		object := schema{Properties: map[string]schema{}}
		for _, field := range fields {
			object.Properties[field] = schema{}
		}
		return object
	}
	g.Expect(wellKnown(with("limits", "requests", "claims"))).To(Equal("ResourceRequirements"))
	g.Expect(wellKnown(with("claims", "targetCluster"))).To(BeEmpty())
	g.Expect(wellKnown(with("matchLabels", "matchExpressions", "namespace"))).To(BeEmpty())
}
