package plan

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/site"
)

// FileKinds are the kinds that a plan takes from files.
var FileKinds = []schema.GroupVersionKind{
	infrav1.GroupVersion.WithKind(infrav1.MachineKind),
	infrav1.GroupVersion.WithKind(infrav1.MachineTemplateKind),
	infrav1.GroupVersion.WithKind("StorageBridge"),
	clusterv1.GroupVersion.WithKind(deploymentKind),
	clusterv1.GroupVersion.WithKind("Machine"),
	storagev1.SchemeGroupVersion.WithKind("StorageClass"),
	corev1.SchemeGroupVersion.WithKind("Node"),
	corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"),
	corev1.SchemeGroupVersion.WithKind("PersistentVolume"),
	cdiv1.SchemeGroupVersion.WithKind("StorageProfile"),
	cdiv1.SchemeGroupVersion.WithKind("DataVolume"),
	instancetypev1.SchemeGroupVersion.WithKind("VirtualMachinePreference"),
	instancetypev1.SchemeGroupVersion.WithKind("VirtualMachineClusterPreference"),
}

type files struct {
	objects []client.Object
	index   index
	classes []*storagev1.StorageClass
	hosts   topology.Hosts
}

// Files returns a source in which the objects stand for the management cluster and its one infra cluster.
func Files(objects []client.Object) Source {
	x := newIndex(objects)
	return &files{objects: objects, index: x, classes: all[*storagev1.StorageClass](x)}
}

func (f *files) Objects() []client.Object { return f.objects }

func (*files) Describe(site.Site) string { return "" }

func (f *files) Classes(ctx context.Context, _ site.Site, keys topology.Keys) (classes.Infra, []string, error) {
	hosts, err := f.Hosts(ctx, keys)
	return classes.Infra{Classes: values(f.classes), Profiles: values(all[*cdiv1.StorageProfile](f.index)), Hosts: hosts, HostsUnread: !hosts.Known()}, nil, err
}

// Hosts looks at the Nodes once, as a plan has one set of keys.
func (f *files) Hosts(_ context.Context, keys topology.Keys) (topology.Hosts, error) {
	if !f.hosts.Known() {
		f.hosts = keys.Hosts(all[*corev1.Node](f.index))
	}
	return f.hosts, nil
}

func values[T any](pointers []*T) []T {
	items := make([]T, len(pointers))
	for i, pointer := range pointers {
		items[i] = *pointer
	}
	return items
}

func (f *files) Decide(ctx context.Context, at site.Site, request topology.Request) (topology.Decision, []string, error) {
	inventory := &fileInventory{files: f, namespace: at.Namespace}
	if inventory.namespace == "" && at.SecretRef == nil {
		inventory.namespace = at.Object.GetNamespace()
	}
	decision, err := topology.Decide(ctx, inventory, request)
	return decision, inventory.notes, err
}

// fileInventory takes the input's classes for all that there are. Other objects are seldom saved, so one that is not in
// the input counts as unreadable, not as absent.
type fileInventory struct {
	*files
	namespace string
	notes     []string
}

func lookUp[T client.Object](f *fileInventory, name string) (T, error) {
	object, ok := get[T](f.index, f.namespace, name)
	if ok {
		return object, nil
	}
	note := fmt.Sprintf("%s %s is not in the input, so the controllers may decide otherwise", reflect.TypeFor[T]().Elem().Name(), name)
	f.notes = append(f.notes, note)
	return object, apierrors.NewForbidden(schema.GroupResource{}, name, errors.New(note))
}

func (f *fileInventory) StorageClasses(context.Context) ([]*storagev1.StorageClass, error) {
	return f.classes, nil
}

func (f *fileInventory) DataVolume(_ context.Context, name string) (*cdiv1.DataVolume, error) {
	return lookUp[*cdiv1.DataVolume](f, name)
}

func (f *fileInventory) Claim(_ context.Context, name string) (*corev1.PersistentVolumeClaim, error) {
	_, hasClaim := get[*corev1.PersistentVolumeClaim](f.index, f.namespace, name)
	if dataVolume, ok := get[*cdiv1.DataVolume](f.index, f.namespace, name); ok && !hasClaim && dataVolume.Status.Phase == cdiv1.PhaseUnset {
		// The DataVolume has yet to be applied, so it speaks for its claim.
		return nil, apierrors.NewNotFound(corev1.Resource("persistentvolumeclaims"), name)
	}
	return lookUp[*corev1.PersistentVolumeClaim](f, name)
}

func (f *fileInventory) Volume(_ context.Context, name string) (*corev1.PersistentVolume, error) {
	return lookUp[*corev1.PersistentVolume](f, name)
}

func (f *fileInventory) Preference(_ context.Context, matcher kubevirtv1.PreferenceMatcher) (*instancetypev1.VirtualMachinePreferenceSpec, error) {
	if topology.NamespacedPreference(matcher) {
		preference, err := lookUp[*instancetypev1.VirtualMachinePreference](f, matcher.Name)
		if err != nil {
			return nil, err
		}
		return &preference.Spec, nil
	}
	preference, err := lookUp[*instancetypev1.VirtualMachineClusterPreference](f, matcher.Name)
	if err != nil {
		return nil, err
	}
	return &preference.Spec, nil
}
