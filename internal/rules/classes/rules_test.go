package classes_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
)

func TestANameOrPatternThatMatchesNoClassIsFound(t *testing.T) {
	naming := func(name string) spec {
		return spec{
			Overrides: []infrav1.ClassOverride{{InfraClass: infrav1.ClassName(name)}}, Rename: map[string]infrav1.ClassName{name: "other"},
			DefaultClass: infrav1.ClassName(name), Include: []infrav1.ClassPattern{infrav1.ClassPattern(name + "*")}, Exclude: []infrav1.ClassPattern{infrav1.ClassPattern(name)},
		}
	}
	g, infra := NewWithT(t), list{{ObjectMeta: metav1.ObjectMeta{Name: "nfs"}}}
	g.Expect(classes.FindUnmatched(naming("nfs"), infra)).To(BeEmpty())
	g.Expect(classes.FindUnmatched(naming("nsf"), infra)).To(Equal([]classes.Unmatched{
		{Field: "spec.overrides", Name: "nsf"}, {Field: "spec.rename", Name: "nsf"}, {Field: "spec.defaultClass", Name: "nsf"},
		{Field: "spec.include", Name: "nsf*"}, {Field: "spec.exclude", Name: "nsf"},
	}))
}
