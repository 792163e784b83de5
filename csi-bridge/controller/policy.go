package controller

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

func (c Config) keys() topology.Keys { return topology.Keys{Zone: c.ZoneKeys, Region: c.RegionKeys} }

func (c Config) propagated(infraClass string) *infrav1.PropagatedClass {
	for _, class := range c.Classes {
		if class.InfraClass == infraClass {
			return &class
		}
	}
	return nil
}

// admit returns the infra class of a new volume. An unnamed class is resolved first, so that it is judged and stays fixed.
func (c Config) admit(ctx context.Context, backend *volumes.Store, named string) (string, error) {
	name := named
	if name == "" {
		fallback, err := backend.DefaultClass(ctx)
		if err != nil {
			return "", err
		}
		name = cmp.Or(fallback, c.DefaultClass)
	}
	if name == "" && len(c.Include)+len(c.Exclude) > 0 {
		return "", invalid("the infra cluster's default class is not known, and may be one that this cluster may not use; name a class")
	}
	if rule := classes.Exclusion(c.Include, c.Exclude, name); rule != "" {
		return "", invalid("this cluster may not use infra class %q, as its StorageBridge's %s", name, rule)
	}
	if !c.PropagatedOnly || c.propagated(name) != nil {
		return name, nil
	}
	allowed := sets.New[string]()
	for _, class := range c.Classes {
		allowed.Insert(class.InfraClass)
	}
	subject := "infra class"
	if named == "" {
		subject = "the default infra class"
	}
	return "", invalid("%s %q is not propagated to this cluster, which may use: %s", subject, name, listed(sets.List(allowed)))
}

// describe prefers the reach of a propagated class, as the manager may see more of the infra cluster than the controller.
func (c Config) describe(ctx context.Context, backend *volumes.Store, name string) (volumes.Class, error) {
	class, err := backend.Class(ctx, name, c.keys(), c.Overrides)
	if known := c.propagated(name); known != nil && known.Fallback {
		class.Assumed = true
	} else if known != nil {
		class.Confined = class.Confined || class.Kind != infrav1.ReachZonal
		class.Kind, class.Places = known.Reach, classes.PlacesOf(*known)
	}
	class.Name = name
	return class, err
}

// snapshotClass returns the infra class of a new snapshot, or "" to leave it to the infra cluster.
func (c Config) snapshotClass(named, storageClass string) (string, error) {
	var fitting []string
	for _, class := range c.SnapshotClasses {
		if slices.Contains(class.StorageClasses, storageClass) {
			fitting = append(fitting, class.InfraClass)
		}
	}
	if named == "" && len(fitting) > 0 {
		return fitting[0], nil
	}
	if c.PropagatedOnly && !slices.Contains(fitting, named) {
		return "", invalid("infra snapshot class %q is not propagated for volumes of infra class %s, which may use: %s",
			named, storageClass, listed(fitting))
	}
	return named, nil
}

func listed(names []string) string { return cmp.Or(strings.Join(names, ", "), "none") }
