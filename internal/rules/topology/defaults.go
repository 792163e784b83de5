package topology

import (
	"cmp"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
)

// The annotations that make a StorageClass the default of Kubernetes.
const (
	DefaultMark     = "storageclass.kubernetes.io/is-default-class"
	BetaDefaultMark = "storageclass.beta.kubernetes.io/is-default-class"
)

// DefaultClass returns the class that CDI gives a VM's disk that names none, or nil.
func DefaultClass(classes []*storagev1.StorageClass) *storagev1.StorageClass {
	return cmp.Or(newest(classes, "storageclass.kubevirt.io/is-default-virt-class"), kubernetesDefault(classes))
}

func kubernetesDefault(classes []*storagev1.StorageClass) *storagev1.StorageClass {
	return newest(classes, DefaultMark, BetaDefaultMark)
}

// newest returns the newest class with one of the marks. Ties go to the first by name.
func newest(classes []*storagev1.StorageClass, marks ...string) *storagev1.StorageClass {
	marked := slices.DeleteFunc(slices.Clone(classes), func(class *storagev1.StorageClass) bool {
		return !slices.ContainsFunc(marks, func(mark string) bool { return class.Annotations[mark] == "true" })
	})
	if len(marked) == 0 {
		return nil
	}
	return slices.MinFunc(marked, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}
