package volumes

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Limit is where a bound volume can be used. The zero value is everywhere.
type Limit struct {
	Places topology.Places
	// OneHost says that no worker is certain to reach the volume but the one that has it.
	OneHost bool
}

// LimitOf returns the limit that the tenant could not be given when the volume was made. It is zero for a volume that
// got its limit then.
func (s *Store) LimitOf(ctx context.Context, id string, keys topology.Keys) (Limit, error) {
	dv, err := s.watched(ctx, id)
	if err != nil {
		return Limit{}, err
	}
	if volume, err := volumeOf(dv); err != nil || !volume.Open {
		return Limit{}, err
	}
	_, claim, err := s.boundVolume(ctx, id)
	if err != nil {
		return Limit{}, err
	}
	at, err := s.locate(ctx, claim, keys)
	if at.everyPlace {
		at.places = nil
	}
	return Limit{Places: at.places, OneHost: at.oneHost}, err
}

// leaveOpen judges a new volume of a vague class. It reports whether the limit can wait for the first attachment, and
// refuses a volume whose limit the tenant could never be told.
func (s *Store) leaveOpen(ctx context.Context, class Class, claim *corev1.PersistentVolumeClaim, at location) (bool, error) {
	sees, err := s.seesVolumes(ctx, claim.Name)
	switch {
	case err != nil:
		return false, err
	case !sees && class.Assumed && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany):
		// The rule by which the StorageBridge propagates a class of an unknown backend.
		return false, nil
	case !sees:
		return false, fmt.Errorf("%w: the bridge cannot see which hosts reach a volume of class %s; let its infra credential get "+
			"persistentvolumes and list and watch nodes, or give the class a reach in the StorageBridge's spec.overrides", ErrPrecondition, class.Name)
	case at.oneHost:
		return false, fmt.Errorf("%w: class %s puts a volume on one host of its own choice, where no worker is certain to be; "+
			"use an infra class that binds with WaitForFirstConsumer", ErrInvalid, class.Name)
	}
	return !at.bound && len(class.Places) == 0, nil
}

// seesVolumes reports whether PersistentVolumes and hosts may be read. The name need not be that of one.
func (s *Store) seesVolumes(ctx context.Context, name string) (bool, error) {
	return infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (bool, error) {
		_, err := infra.Volumes().Fetch(ctx, name)
		if client.IgnoreNotFound(err) == nil {
			_, err = infra.Hosts().List(ctx, labels.Everything())
		}
		return optional(err == nil, err)
	})
}
