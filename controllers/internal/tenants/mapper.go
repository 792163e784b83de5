package tenants

import (
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// mapper asks a tenant only about the kinds that are used, and keeps only those. controller-runtime's keeps the whole API, which
// takes a quarter of a megabyte for each tenant, and more for each CRD that its admins add.
type mapper struct {
	// RESTMapper is empty. A client needs none of the other methods.
	meta.RESTMapper
	discovery discovery.ServerResourcesInterface

	mu    sync.Mutex
	known map[schema.GroupVersionKind]*meta.RESTMapping
}

func newMapper(served discovery.ServerResourcesInterface) *mapper {
	return &mapper{RESTMapper: meta.MultiRESTMapper{}, discovery: served, known: map[schema.GroupVersionKind]*meta.RESTMapping{}}
}

// RESTMapping takes one version, as a client gives it.
func (m *mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	gvk := kind.WithVersion(strings.Join(versions, ","))
	m.mu.Lock()
	mapping := m.known[gvk]
	m.mu.Unlock()
	if mapping != nil {
		return mapping, nil
	}
	mapping, err := m.discover(gvk)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.known[gvk] = mapping
	}
	return mapping, err
}

func (m *mapper) discover(gvk schema.GroupVersionKind) (*meta.RESTMapping, error) {
	absent := &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
	served, err := m.discovery.ServerResourcesForGroupVersion(gvk.GroupVersion().String())
	if apierrors.IsNotFound(err) {
		return nil, absent
	} else if err != nil {
		return nil, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind != gvk.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		mapping := &meta.RESTMapping{Resource: gvk.GroupVersion().WithResource(resource.Name), GroupVersionKind: gvk, Scope: meta.RESTScopeRoot}
		if resource.Namespaced {
			mapping.Scope = meta.RESTScopeNamespace
		}
		return mapping, nil
	}
	return nil, absent
}
