package topology

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypeapi "kubevirt.io/api/instancetype"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/internal/problem"
)

// Inventory is the infra cluster as seen from the VM's namespace. Its errors are API errors: NotFound means absent,
// Forbidden means unreadable, and Decide returns any other. Decide changes nothing that it gets, so a cache need not copy.
type Inventory interface {
	// Hosts returns none, and no error, if they are unreadable.
	Hosts(ctx context.Context, keys Keys) (Hosts, error)
	StorageClasses(ctx context.Context) ([]*storagev1.StorageClass, error)
	DataVolume(ctx context.Context, name string) (*cdiv1.DataVolume, error)
	Claim(ctx context.Context, name string) (*corev1.PersistentVolumeClaim, error)
	Volume(ctx context.Context, name string) (*corev1.PersistentVolume, error)
	Preference(ctx context.Context, matcher kubevirtv1.PreferenceMatcher) (*instancetypev1.VirtualMachinePreferenceSpec, error)
}

// disk is what is known of one persistent disk: its volume, or else its class, or else why neither.
type disk struct {
	name    string
	volume  *corev1.PersistentVolume
	class   *storagev1.StorageClass
	unknown string
	scope   Scope
	// immediate is true if the volume is yet to be made, and will be made without regard to the VM's host.
	immediate bool
	modes
}

// diskResolver finds the disks of one VM.
type diskResolver struct {
	inventory Inventory
	hosts     Hosts
	denied    []string
}

// refused reports whether a read lacked a permission, and remembers which.
func (s *diskResolver) refused(err error, permission string) bool {
	if !apierrors.IsForbidden(err) {
		return false
	}
	s.denied = union(s.denied, []string{permission})
	return true
}

// disks returns the VM's persistent disks by name.
func (s *diskResolver) disks(ctx context.Context, vm *kubevirtv1.VirtualMachineSpec) ([]disk, error) {
	finders := map[string]func() (disk, error){}
	for _, volume := range vm.Template.Spec.Volumes {
		switch {
		case volume.DataVolume != nil:
			name := volume.DataVolume.Name
			finders[name] = func() (disk, error) { return s.dataVolume(ctx, name) }
		case volume.PersistentVolumeClaim != nil:
			name := volume.PersistentVolumeClaim.ClaimName
			finders[name] = func() (disk, error) { return s.claim(ctx, name) }
		case volume.Ephemeral != nil && volume.Ephemeral.PersistentVolumeClaim != nil:
			name := volume.Ephemeral.PersistentVolumeClaim.ClaimName
			finders[name] = func() (disk, error) { return s.claim(ctx, name) }
		}
	}
	for _, template := range vm.DataVolumeTemplates {
		finders[template.Name] = func() (disk, error) { return s.template(ctx, &template, vm.Preference) }
	}

	var disks []disk
	for _, name := range slices.Sorted(maps.Keys(finders)) {
		if name == "" {
			return nil, problem.Stalled(ReasonInvalidTemplate, "a DataVolume or claim in virtualMachineTemplate.spec has no name")
		}
		d, err := finders[name]()
		if p := problem.As(err); p != nil {
			named := *p
			named.Message = "disk " + name + ": " + p.Message
			return nil, &named
		} else if err != nil {
			return nil, fmt.Errorf("disk %s: %w", name, err)
		}
		if d.name = name; d.volume != nil {
			d.scope = s.hosts.Volume(d.volume)
		} else if d.class != nil {
			d.scope = s.hosts.Class(d.class)
		}
		disks = append(disks, d)
	}
	return disks, nil
}

func (s *diskResolver) template(ctx context.Context, template *kubevirtv1.DataVolumeTemplateSpec, matcher *kubevirtv1.PreferenceMatcher) (disk, error) {
	o := orderOf(template.Annotations, &template.Spec)
	if o.class != nil || matcher == nil {
		return s.resolve(ctx, o)
	}
	if matcher.Name == "" {
		return disk{unknown: "its class depends on a preference that KubeVirt has yet to infer"}, nil
	}
	resource := instancetypeapi.ClusterPluralPreferenceResourceName
	if NamespacedPreference(*matcher) {
		resource = instancetypeapi.PluralPreferenceResourceName
	}
	preference, err := s.inventory.Preference(ctx, *matcher)
	switch {
	case s.refused(err, "list "+resource+"."+instancetypeapi.GroupName):
		return disk{unknown: "its class depends on preference " + matcher.Name + ", which cannot be read"}, nil
	case apierrors.IsNotFound(err):
		return disk{}, problem.Waiting(ReasonPreferenceNotFound,
			"preference %s, which may choose its class, does not exist; create it or name another", matcher.Name)
	case err != nil:
		return disk{}, fmt.Errorf("reading preference %s: %w", matcher.Name, err)
	}
	if preference.Volumes != nil && preference.Volumes.PreferredStorageClassName != "" {
		o.class = &preference.Volumes.PreferredStorageClassName
	}
	return s.resolve(ctx, o)
}

// NamespacedPreference reports whether a matcher names a VirtualMachinePreference rather than a cluster-wide one.
func NamespacedPreference(matcher kubevirtv1.PreferenceMatcher) bool {
	kind := strings.ToLower(matcher.Kind)
	return kind == instancetypeapi.SingularPreferenceResourceName || kind == instancetypeapi.PluralPreferenceResourceName
}

// dataVolume looks at the claim first, which knows more and may outlive its DataVolume.
func (s *diskResolver) dataVolume(ctx context.Context, name string) (disk, error) {
	fromClaim, err := s.claim(ctx, name)
	p := problem.As(err)
	noClaim := p != nil && p.Reason == ReasonClaimNotFound
	if !noClaim && fromClaim.unknown != claimUnreadable {
		return fromClaim, err
	}
	dataVolume, err := s.inventory.DataVolume(ctx, name)
	switch {
	case s.refused(err, "list datavolumes.cdi.kubevirt.io"):
		return disk{unknown: "its DataVolume cannot be read"}, nil
	case apierrors.IsNotFound(err) && noClaim:
		return disk{}, problem.Waiting(ReasonClaimNotFound, "DataVolume %s does not exist; create it or add a template for it", name)
	case apierrors.IsNotFound(err):
		return fromClaim, nil
	case err != nil:
		return disk{}, fmt.Errorf("reading DataVolume %s: %w", name, err)
	}
	d, err := s.resolve(ctx, orderOf(dataVolume.Annotations, &dataVolume.Spec))
	// Behind an unreadable claim the volume may well exist.
	d.immediate = d.immediate && noClaim
	return d, err
}

const claimUnreadable = "its claim cannot be read"

func (s *diskResolver) claim(ctx context.Context, name string) (disk, error) {
	claim, err := s.inventory.Claim(ctx, name)
	switch {
	case s.refused(err, "list persistentvolumeclaims"):
		return disk{unknown: claimUnreadable}, nil
	case apierrors.IsNotFound(err):
		return disk{}, problem.Waiting(ReasonClaimNotFound, "PersistentVolumeClaim %s does not exist; create it or name another", name)
	case err != nil:
		return disk{}, fmt.Errorf("reading PersistentVolumeClaim %s: %w", name, err)
	}
	o := order{class: claim.Spec.StorageClassName, volume: claim.Spec.VolumeName, modes: modes{claim.Spec.AccessModes, claim.Spec.VolumeMode}}
	_, o.immediate = claim.Annotations[bindImmediatelyAnnotation]
	if name := storagehelpers.GetPersistentVolumeClaimClass(claim); name != "" || o.volume != "" {
		o.class = &name // Today's default says nothing of a claim that was bound without a class.
	}
	return s.resolve(ctx, o)
}
