package cdi

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// BadHost is the host from which every import fails. Every other import succeeds, and nothing is ever fetched.
const BadHost = "unreachable.invalid"

// importFailure returns what the importer would say about a source on BadHost, or "".
func importFailure(source *cdiv1.DataVolumeSource) string {
	var address, kind string
	switch {
	case source == nil:
	case source.HTTP != nil:
		address, kind = source.HTTP.URL, "http"
	case source.Registry != nil:
		address, kind = ptr.Deref(source.Registry.URL, ""), "registry"
	}
	if parsed, err := url.Parse(address); err != nil || !strings.EqualFold(parsed.Hostname(), BadHost) {
		return ""
	}
	return fmt.Sprintf("Unable to connect to %s data source: Get %q: dial tcp: lookup %s: no such host", kind, address, BadHost)
}

// cloneSource returns the claim or snapshot that a source copies, or nil.
func cloneSource(source *cdiv1.DataVolumeSource) *corev1.TypedObjectReference {
	switch {
	case source == nil:
		return nil
	case source.PVC != nil:
		return &corev1.TypedObjectReference{Kind: "PersistentVolumeClaim", Namespace: &source.PVC.Namespace, Name: source.PVC.Name}
	case source.Snapshot != nil:
		return &corev1.TypedObjectReference{Kind: "VolumeSnapshot", Namespace: &source.Snapshot.Namespace, Name: source.Snapshot.Name}
	}
	return nil
}

// resolveSource replaces, in memory only, a reference to a DataSource with what that points at.
func (c *Controller) resolveSource(ctx context.Context, dv *cdiv1.DataVolume) error {
	ref := dv.Spec.SourceRef
	if ref == nil {
		return nil
	}
	var source cdiv1.DataSource
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: ptr.Deref(ref.Namespace, dv.Namespace), Name: ref.Name}, &source); err != nil {
		return err
	}
	dv.Spec.Source = &cdiv1.DataVolumeSource{PVC: source.Spec.Source.PVC, Snapshot: source.Spec.Source.Snapshot}
	return nil
}
