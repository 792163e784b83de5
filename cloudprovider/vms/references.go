package vms

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reference is an object of the infra cluster whose contents a VM would get.
type reference struct {
	kind string
	// namespace is empty for the VM's own.
	namespace, name string
}

// The kinds of a reference. A claim also stands for the DataVolume of its name.
const (
	claimKind    = "PersistentVolumeClaim"
	snapshotKind = "VolumeSnapshot"
	secretKind   = "Secret"
	accountKind  = "ServiceAccount"
	// These two only point at a claim or a snapshot.
	dataSourceKind  = cdiv1.DataVolumeDataSource
	cloneSourceKind = cdiv1.VolumeCloneSourceRef
)

type references []reference

func (r *references) add(kind, namespace, name string) {
	if ref := (reference{kind, namespace, name}); name != "" && !slices.Contains(*r, ref) {
		*r = append(*r, ref)
	}
}

func (r *references) addSecrets(refs ...*corev1.LocalObjectReference) {
	for _, ref := range refs {
		r.add(secretKind, "", ptr.Deref(ref, corev1.LocalObjectReference{}).Name)
	}
}

// referencesOf returns what a VM uses besides the disks that it makes.
func referencesOf(vm *kubevirtv1.VirtualMachine) references {
	var r references
	spec := &vm.Spec.Template.Spec
	for _, volume := range spec.Volumes {
		r.addVolume(volume.VolumeSource)
	}
	for _, credential := range spec.AccessCredentials {
		if key := credential.SSHPublicKey; key != nil && key.Source.Secret != nil {
			r.add(secretKind, "", key.Source.Secret.SecretName)
		}
		if password := credential.UserPassword; password != nil && password.Source.Secret != nil {
			r.add(secretKind, "", password.Source.Secret.SecretName)
		}
	}
	for _, template := range vm.Spec.DataVolumeTemplates {
		r.addSources(template.Spec)
	}
	return slices.DeleteFunc(r, func(ref reference) bool {
		return ref.kind == claimKind && cmp.Or(ref.namespace, vm.Namespace) == vm.Namespace &&
			slices.ContainsFunc(vm.Spec.DataVolumeTemplates, func(t kubevirtv1.DataVolumeTemplateSpec) bool { return t.Name == ref.name })
	})
}

func (r *references) addVolume(v kubevirtv1.VolumeSource) {
	if v.PersistentVolumeClaim != nil {
		r.add(claimKind, "", v.PersistentVolumeClaim.ClaimName)
	}
	if v.DataVolume != nil {
		r.add(claimKind, "", v.DataVolume.Name)
	}
	if v.Ephemeral != nil && v.Ephemeral.PersistentVolumeClaim != nil {
		r.add(claimKind, "", v.Ephemeral.PersistentVolumeClaim.ClaimName)
	}
	if v.MemoryDump != nil {
		r.add(claimKind, "", v.MemoryDump.ClaimName)
	}
	if v.Secret != nil {
		r.add(secretKind, "", v.Secret.SecretName)
	}
	if v.ServiceAccount != nil {
		r.add(accountKind, "", v.ServiceAccount.ServiceAccountName)
	}
	if v.CloudInitNoCloud != nil {
		r.addSecrets(v.CloudInitNoCloud.UserDataSecretRef, v.CloudInitNoCloud.NetworkDataSecretRef)
	}
	if v.CloudInitConfigDrive != nil {
		r.addSecrets(v.CloudInitConfigDrive.UserDataSecretRef, v.CloudInitConfigDrive.NetworkDataSecretRef)
	}
	if v.Sysprep != nil {
		r.addSecrets(v.Sysprep.Secret)
	}
}

func (r *references) addSources(spec cdiv1.DataVolumeSpec) {
	addTyped := func(local *corev1.TypedLocalObjectReference, typed *corev1.TypedObjectReference) {
		if local != nil {
			r.add(local.Kind, "", local.Name)
		}
		if typed != nil {
			r.add(typed.Kind, ptr.Deref(typed.Namespace, ""), typed.Name)
		}
	}
	if spec.Storage != nil {
		addTyped(spec.Storage.DataSource, spec.Storage.DataSourceRef)
	}
	if spec.PVC != nil {
		addTyped(spec.PVC.DataSource, spec.PVC.DataSourceRef)
	}
	if ref := spec.SourceRef; ref != nil {
		r.add(ref.Kind, ptr.Deref(ref.Namespace, ""), ref.Name)
	}
	source := ptr.Deref(spec.Source, cdiv1.DataVolumeSource{})
	r.addCloneSource(cdiv1.DataSourceSource{PVC: source.PVC, Snapshot: source.Snapshot})
	// An import sends its Secrets to a server of the template's choice.
	http := ptr.Deref(source.HTTP, cdiv1.DataVolumeSourceHTTP{})
	for _, name := range slices.Concat(http.SecretExtraHeaders, []string{
		http.SecretRef, ptr.Deref(source.S3, cdiv1.DataVolumeSourceS3{}).SecretRef, ptr.Deref(source.GCS, cdiv1.DataVolumeSourceGCS{}).SecretRef,
		ptr.Deref(source.Imageio, cdiv1.DataVolumeSourceImageIO{}).SecretRef, ptr.Deref(source.VDDK, cdiv1.DataVolumeSourceVDDK{}).SecretRef,
		ptr.Deref(ptr.Deref(source.Registry, cdiv1.DataVolumeSourceRegistry{}).SecretRef, ""),
	}) {
		r.add(secretKind, "", name)
	}
}

func (r *references) addCloneSource(source cdiv1.DataSourceSource) {
	if source.PVC != nil {
		r.add(claimKind, source.PVC.Namespace, source.PVC.Name)
	}
	if source.Snapshot != nil {
		r.add(snapshotKind, source.Snapshot.Namespace, source.Snapshot.Name)
	}
}

func (r reference) isPointer() bool { return r.kind == dataSourceKind || r.kind == cloneSourceKind }

// addTarget adds what a pointer leads to. One that leads nowhere yet counts as absent.
func (r *references) addTarget(ctx context.Context, infra client.Reader, pointer reference) error {
	key := client.ObjectKey{Namespace: pointer.namespace, Name: pointer.name}
	if pointer.kind == cloneSourceKind {
		populator := &cdiv1.VolumeCloneSource{}
		err := infra.Get(ctx, key, populator)
		r.add(populator.Spec.Source.Kind, pointer.namespace, populator.Spec.Source.Name)
		return err
	}
	dataSource := &cdiv1.DataSource{}
	if err := infra.Get(ctx, key, dataSource); err != nil {
		return err
	}
	// If it points at another DataSource, CDI goes by the status.
	source := cmp.Or(dataSource.Spec.Source, dataSource.Status.Source)
	if source == (cdiv1.DataSourceSource{}) {
		return apierrors.NewNotFound(cdiv1.Resource("datasources"), pointer.name)
	}
	r.addCloneSource(source)
	return nil
}
