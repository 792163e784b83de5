package classes

import (
	"cmp"
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// fit settles names, the default and the alias. The candidates come in the order of their claim to be the default.
func (s Selection) fit(spec infrav1.StorageBridgeSpec, candidates []infrav1.PropagatedClass, tenant []storagev1.StorageClass) Selection {
	renamed := slices.DeleteFunc(slices.Clone(candidates), func(c infrav1.PropagatedClass) bool { return c.Name == c.InfraClass })
	for _, candidate := range candidates {
		message := rival(candidate, renamed)
		if own := find(tenant, candidate.Name); message == "" && own != nil {
			if difference := inTheWay(own, candidate); difference != "" {
				message = fmt.Sprintf("the tenant has its own class %s, with %s; delete that one, or rename this one in spec.rename", own.Name, difference)
				s.Conflicts = append(s.Conflicts, own.Name)
			}
		}
		if message != "" {
			s.Withheld = append(s.Withheld, infrav1.WithheldClass{InfraClass: candidate.InfraClass, Reason: NameTaken, Message: message})
			continue
		}
		s.Classes = append(s.Classes, candidate)
	}

	if len(s.Classes) == 0 {
		s.Default = tenantDefault(tenant, nil)
	} else {
		chosen := &s.Classes[choose(s.Classes, string(spec.DefaultClass), preferredDefault)]
		alias := *chosen
		alias.Name, alias.Alias = Alias, true

		own := tenantDefault(tenant, chosen)
		s.Default, chosen.Default = cmp.Or(own, chosen.Name), own == ""
		if existing := find(tenant, Alias); s.Class(Alias) == nil && (existing == nil || Record(existing) != nil) {
			s.Classes = append(s.Classes, alias)
		}
	}
	slices.SortFunc(s.Classes, func(a, b infrav1.PropagatedClass) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Withheld, func(a, b infrav1.WithheldClass) int { return cmp.Compare(a.InfraClass, b.InfraClass) })
	slices.Sort(s.Conflicts)
	return s
}

// rival describes another candidate with a better right to the same name: a renamed class, or the first of several.
func rival(candidate infrav1.PropagatedClass, renamed []infrav1.PropagatedClass) string {
	for _, other := range renamed {
		if other.Name == candidate.Name && (candidate.Name == candidate.InfraClass || other.InfraClass < candidate.InfraClass) {
			return fmt.Sprintf("spec.rename gives the name %s to the infra class %s", other.Name, other.InfraClass)
		}
	}
	return ""
}

// choose returns the index of the class with the first of the names, in the tenant or else in the infra cluster, or 0.
func choose(classes []infrav1.PropagatedClass, names ...string) int {
	for _, name := range names {
		if i := slices.IndexFunc(classes, func(c infrav1.PropagatedClass) bool { return c.Name == name }); i >= 0 {
			return i
		}
		if i := slices.IndexFunc(classes, func(c infrav1.PropagatedClass) bool { return c.InfraClass == name }); i >= 0 {
			return i
		}
	}
	return 0
}
