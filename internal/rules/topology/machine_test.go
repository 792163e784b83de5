package topology_test

import (
	"context"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/topology"
)

var errForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))

// infra is an inventory whose reads of one kind can be made to fail.
type infra struct {
	nodes       []*corev1.Node
	classes     []*storagev1.StorageClass
	dataVolumes []*cdiv1.DataVolume
	claims      []*corev1.PersistentVolumeClaim
	volumes     []*corev1.PersistentVolume
	preferences []*instancetypev1.VirtualMachinePreference

	classErr, dataVolumeErr, claimErr, volumeErr, preferenceErr error
}

func with(classes ...*storagev1.StorageClass) infra { return infra{classes: classes} }

func find[T metav1.Object](objects []T, name string, err error) (T, error) {
	var none T
	if err != nil {
		return none, err
	}
	for _, obj := range objects {
		if obj.GetName() == name {
			return obj, nil
		}
	}
	return none, apierrors.NewNotFound(schema.GroupResource{}, name)
}

func (i infra) Hosts(_ context.Context, keys topology.Keys) (topology.Hosts, error) {
	return keys.Hosts(i.nodes), nil
}

func (i infra) StorageClasses(context.Context) ([]*storagev1.StorageClass, error) {
	return i.classes, i.classErr
}

func (i infra) DataVolume(_ context.Context, name string) (*cdiv1.DataVolume, error) {
	return find(i.dataVolumes, name, i.dataVolumeErr)
}

func (i infra) Claim(_ context.Context, name string) (*corev1.PersistentVolumeClaim, error) {
	return find(i.claims, name, i.claimErr)
}

func (i infra) Volume(_ context.Context, name string) (*corev1.PersistentVolume, error) {
	return find(i.volumes, name, i.volumeErr)
}

func (i infra) Preference(_ context.Context, matcher kubevirtv1.PreferenceMatcher) (*instancetypev1.VirtualMachinePreferenceSpec, error) {
	preference, err := find(i.preferences, matcher.Name, i.preferenceErr)
	if err != nil {
		return nil, err
	}
	return &preference.Spec, nil
}

// machine builds a request, and the VM that its decision is applied to.
type machine struct {
	vm            kubevirtv1.VirtualMachine
	failureDomain string
	diskAffinity  infrav1.DiskAffinity
}

// on returns a machine with one DataVolume template for each class, named after it.
func on(classes ...string) *machine {
	m := &machine{}
	m.vm.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{}
	for _, name := range classes {
		m.disk(name+"-disk", cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{StorageClassName: &name}})
	}
	return m
}

func (m *machine) disk(name string, spec cdiv1.DataVolumeSpec) *machine {
	m.vm.Spec.DataVolumeTemplates = append(m.vm.Spec.DataVolumeTemplates,
		kubevirtv1.DataVolumeTemplateSpec{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec})
	return m.volume(kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: name}})
}

func (m *machine) volume(source kubevirtv1.VolumeSource) *machine {
	m.vm.Spec.Template.Spec.Volumes = append(m.vm.Spec.Template.Spec.Volumes, kubevirtv1.Volume{VolumeSource: source})
	return m
}

func (m *machine) in(failureDomain string) *machine {
	m.failureDomain = failureDomain
	return m
}

func (m *machine) selecting(key, value string) *machine {
	m.vm.Spec.Template.Spec.NodeSelector = map[string]string{key: value}
	return m
}

func (m *machine) labelled(key, value string) *machine {
	metav1.SetMetaDataLabel(&m.vm.Spec.Template.ObjectMeta, key, value)
	return m
}

func (m *machine) requiring(affinity ...string) *machine {
	m.vm.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms(affinity...)},
	}}
	return m
}

func (m *machine) withoutDiskAffinity() *machine {
	m.diskAffinity = infrav1.DiskAffinityNone
	return m
}

func (m *machine) decide(inventory infra) (topology.Decision, error) {
	raw, err := json.Marshal(m.vm.Spec)
	if err != nil {
		return topology.Decision{}, err
	}
	spec := &infrav1.KubevirtMachineSpec{Placement: infrav1.PlacementPolicy{DiskAffinity: m.diskAffinity}}
	spec.VirtualMachineTemplate.ObjectMeta.Labels = m.vm.Labels
	spec.VirtualMachineTemplate.Spec.Raw = raw
	return topology.Decide(context.Background(), inventory, topology.Request{Machine: spec, FailureDomain: m.failureDomain})
}
