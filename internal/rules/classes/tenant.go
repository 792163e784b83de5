package classes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// The parameters of a tenant class, as kubevirt-csi named them.
const (
	InfraClassParameter = "infraStorageClassName"
	BusParameter        = "bus"
)

// IsDefault reports whether a class carries Kubernetes' default mark.
func IsDefault(class *storagev1.StorageClass) bool {
	return class.Annotations[topology.DefaultMark] == "true" || class.Annotations[topology.BetaDefaultMark] == "true"
}

// Record returns Berth's record of a tenant class, or nil if the class is the tenant's own. So is one whose record cannot
// be read: it is adopted anew if it maps alike, and otherwise left alone.
func Record(class *storagev1.StorageClass) *record.Class {
	r, _ := record.ReadClass(class)
	return r
}

// Object returns the tenant's StorageClass. It keeps what the tenant added to an existing one, which may be nil.
func (s Selection) Object(class infrav1.PropagatedClass, existing *storagev1.StorageClass) *storagev1.StorageClass {
	object := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: class.Name}}
	if existing != nil {
		object = s.Demoted(existing)
	}
	parameters := map[string]string{InfraClassParameter: class.InfraClass, BusParameter: string(class.Bus)}
	// An adopted class that leaves the bus to the driver's default need not be re-created to name it.
	if !maps.Equal(withBus(object.Parameters), parameters) {
		object.Parameters = parameters
	}
	object.Provisioner = infrav1.CSIDriverName
	object.ReclaimPolicy = &class.ReclaimPolicy
	object.VolumeBindingMode = &class.VolumeBindingMode
	object.AllowVolumeExpansion = &class.Expandable
	object.AllowedTopologies = PlacesOf(class).AllowedTopologies()
	if class.Default {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, topology.DefaultMark, "true")
	}
	record.Class{Default: class.Default, Fallback: class.Fallback}.Write(object)
	return object
}

// Demoted returns a copy of a tenant's class without a default mark that has passed to another class. It takes only a mark
// that Berth set, and that of the alias.
func (s Selection) Demoted(class *storagev1.StorageClass) *storagev1.StorageClass {
	class = class.DeepCopy()
	if s.Default == "" || s.Default == class.Name || !IsDefault(class) || tenantMarked(class) {
		return class
	}
	delete(class.Annotations, topology.DefaultMark)
	delete(class.Annotations, topology.BetaDefaultMark)
	if r := Record(class); r != nil {
		r.Default = false
		r.Write(class)
	}
	return class
}

// MustRecreate reports whether two classes differ in a field that Kubernetes does not let change.
func MustRecreate(a, b *storagev1.StorageClass) bool {
	immutable := func(c *storagev1.StorageClass) storagev1.StorageClass {
		return storagev1.StorageClass{Provisioner: c.Provisioner, Parameters: c.Parameters, ReclaimPolicy: c.ReclaimPolicy, VolumeBindingMode: c.VolumeBindingMode}
	}
	return !equality.Semantic.DeepEqual(immutable(a), immutable(b))
}

// Difference names a part of a class that Berth decides and in which two differ, or is "".
func Difference(a, b *storagev1.StorageClass) string {
	for _, part := range []struct {
		name string
		same bool
	}{
		{"provisioner, parameters, reclaim policy or binding mode", !MustRecreate(a, b)},
		{"allowVolumeExpansion", ptr.Equal(a.AllowVolumeExpansion, b.AllowVolumeExpansion)},
		{"allowedTopologies", equality.Semantic.DeepEqual(a.AllowedTopologies, b.AllowedTopologies)},
		{"default mark", IsDefault(a) == IsDefault(b)},
		{"annotation " + infrav1.ClassAnnotation, a.Annotations[infrav1.ClassAnnotation] == b.Annotations[infrav1.ClassAnnotation]},
	} {
		if !part.same {
			return part.name
		}
	}
	return ""
}

func withBus(parameters map[string]string) map[string]string {
	filled := map[string]string{BusParameter: string(infrav1.BusSCSI)}
	maps.Copy(filled, parameters)
	return filled
}

func find(classes []storagev1.StorageClass, name string) *storagev1.StorageClass {
	if i := slices.IndexFunc(classes, func(c storagev1.StorageClass) bool { return c.Name == name }); i >= 0 {
		return &classes[i]
	}
	return nil
}

// inTheWay returns what keeps an existing class from becoming ours, if anything does. Adoption must not change what happens
// to the tenant's data, so the reclaim policy and further parameters count.
func inTheWay(own *storagev1.StorageClass, ours infrav1.PropagatedClass) string {
	parameters := withBus(own.Parameters)
	reclaim := ptr.Deref(own.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
	switch {
	case Record(own) != nil:
		return ""
	case own.Provisioner != infrav1.CSIDriverName:
		return "the provisioner " + own.Provisioner
	case parameters[InfraClassParameter] != ours.InfraClass:
		return fmt.Sprintf("the infra class %.253q", parameters[InfraClassParameter])
	case parameters[BusParameter] != string(ours.Bus):
		return fmt.Sprintf("the bus %.20q", parameters[BusParameter])
	case len(parameters) > 2:
		return "further parameters"
	case reclaim != ours.ReclaimPolicy:
		return "the reclaim policy " + string(reclaim)
	}
	return ""
}

// tenantMarked reports whether the default mark of a class is the tenant's choice.
func tenantMarked(class *storagev1.StorageClass) bool {
	r := Record(class)
	return IsDefault(class) && (r == nil || !r.Default) && (class.Name != Alias || class.Provisioner != infrav1.CSIDriverName)
}

// tenantDefault returns the default that the tenant has and that stands against Berth's choice, which may be nil. Of several,
// Kubernetes takes the newest.
func tenantDefault(tenant []storagev1.StorageClass, chosen *infrav1.PropagatedClass) string {
	var defaults []storagev1.StorageClass
	for _, class := range tenant {
		// A class that is only assumed does not displace the one that the old driver is known to serve.
		outranksGuess := chosen != nil && chosen.Fallback && IsDefault(&class) && Record(&class) == nil
		if chosen == nil && IsDefault(&class) || chosen != nil && class.Name != chosen.Name && (tenantMarked(&class) || outranksGuess) {
			defaults = append(defaults, class)
		}
	}
	if len(defaults) == 0 {
		return ""
	}
	return slices.MinFunc(defaults, func(a, b storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}).Name
}
