package volumes

import (
	"context"
	"fmt"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Class is an infra class, as far as it is known.
type Class struct {
	Name string
	classes.Reach
	// Assumed says that the StorageBridge offers the class without knowing it.
	Assumed bool
	// bindsLate is false if the class may not be read.
	bindsLate bool
}

// vague is true where the class does not tell which workers can use a volume, so that only the infra PV does.
func (c Class) vague() bool {
	return c.Kind == infrav1.ReachNodeLocal || c.Kind == infrav1.ReachUnknown
}

// DefaultClass returns the class that CDI would choose. It is empty if there is none, or if classes may not be read.
func (s *Store) DefaultClass(ctx context.Context) (string, error) {
	all, err := s.storageClasses(ctx)
	if class := topology.DefaultClass(all); class != nil {
		return class.Name, nil
	}
	return "", err
}

// Class returns a class with its reach. If classes may not be read, only an override tells that.
func (s *Store) Class(ctx context.Context, name string, keys topology.Keys, overrides []infrav1.ClassOverride) (Class, error) {
	class, err := s.storageClass(ctx, name)
	if err != nil {
		return Class{}, err
	}
	if class == nil {
		class = &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	known, err := infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (classes.Infra, error) {
		var known classes.Infra
		if profile, err := infracluster.Of[*cdiv1.StorageProfile](infra).Get(ctx, name); err == nil {
			known.Profiles = append(known.Profiles, *profile)
		} else if !infracluster.IsUnreadable(err) && !apierrors.IsNotFound(err) {
			return known, err
		}
		hosts, err := vms.ReadHosts(ctx, infra, keys)
		known.Hosts = hosts
		return known, err
	})
	found := Class{Name: name, Reach: known.Reach(class, overrides), bindsLate: topology.BindsLate(class)}
	if scope := known.Hosts.Class(class); found.vague() && scope.Named.Zones() != nil {
		whole, partial := scope.Cover(topology.ByZone)
		found.Places = append(whole, partial...).Named()
	}
	return found, err
}

// storageClasses returns none if classes may not be read.
func (s *Store) storageClasses(ctx context.Context) ([]*storagev1.StorageClass, error) {
	return infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) ([]*storagev1.StorageClass, error) {
		return optional(infra.StorageClasses().List(ctx, labels.Everything()))
	})
}

// storageClass returns nil if classes may not be read, or if the name is empty.
func (s *Store) storageClass(ctx context.Context, name string) (*storagev1.StorageClass, error) {
	if name == "" {
		return nil, nil
	}
	if !validName(name) {
		return nil, fmt.Errorf("%w: %q cannot be the name of a StorageClass", ErrInvalid, name)
	}
	class, err := infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (*storagev1.StorageClass, error) {
		return optional(infra.StorageClasses().Confirm(ctx, name))
	})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w: the infra cluster says: %w", ErrInvalid, err)
	}
	return class, err
}
