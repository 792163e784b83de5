package classes

import (
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Exclusion returns the rule that keeps a tenant from an infra class, or "".
func Exclusion(include, exclude []infrav1.ClassPattern, class string) string {
	matchesClass := func(pattern infrav1.ClassPattern) bool { return matches(pattern, class) }
	switch {
	case slices.ContainsFunc(exclude, matchesClass):
		return "spec.exclude matches it"
	case len(include) > 0 && !slices.ContainsFunc(include, matchesClass):
		return "spec.include does not match it"
	}
	return ""
}

func matches(pattern infrav1.ClassPattern, class string) bool {
	matched, _ := path.Match(string(pattern), class) // The schema admits no malformed pattern.
	return matched
}

// Unmatched is an entry of a StorageBridge's spec that fits no infra class, and so has no effect.
type Unmatched struct {
	Field string `json:"field"`
	Name  string `json:"name"`
	// Retains says that the entry was to keep data, which the class that it was meant for now deletes.
	Retains bool `json:"retains,omitempty"`
}

func (u Unmatched) String() string {
	text := fmt.Sprintf("%s has %s, which matches no infra class", u.Field, u.Name)
	if u.Retains {
		text += ", so no volume gets its reclaim policy Retain"
	}
	return text
}

// FindUnmatched returns the spec's names and patterns that fit none of the infra classes.
func FindUnmatched(spec infrav1.StorageBridgeSpec, infra []storagev1.StorageClass) (found []Unmatched) {
	check := func(field, name string, retains bool) {
		if !slices.ContainsFunc(infra, func(class storagev1.StorageClass) bool {
			return matches(infrav1.ClassPattern(name), class.Name) || field == "spec.defaultClass" && TenantName(spec, class.Name) == name
		}) {
			found = append(found, Unmatched{field, name, retains})
		}
	}
	for _, override := range spec.Overrides {
		check("spec.overrides", string(override.InfraClass), override.ReclaimPolicy == corev1.PersistentVolumeReclaimRetain)
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Rename)) {
		check("spec.rename", name, false)
	}
	if spec.DefaultClass != "" {
		check("spec.defaultClass", string(spec.DefaultClass), false)
	}
	for _, pattern := range spec.Include {
		check("spec.include", string(pattern), false)
	}
	for _, pattern := range spec.Exclude {
		check("spec.exclude", string(pattern), false)
	}
	for _, class := range spec.Limits.Classes {
		check("spec.limits.classes", string(class.InfraClass), false)
	}
	for _, class := range ptr.Deref(spec.SharedFilesystems, infrav1.SharedFilesystems{}).Classes {
		check("spec.sharedFilesystems.classes", string(class), false)
	}
	return found
}
