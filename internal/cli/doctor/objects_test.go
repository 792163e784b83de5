package doctor_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/cli/doctor"
)

const zonedHost = `{apiVersion: v1, kind: Node, metadata: {name: zoned, labels: {kubevirt.io/schedulable: "true", topology.kubernetes.io/zone: a}}}`

// apply stores objects with their status until the test ends.
func apply(t *testing.T, namespace string, manifests ...string) {
	t.Helper()
	g := NewWithT(t)
	for _, manifest := range manifests {
		obj := &unstructured.Unstructured{}
		g.Expect(yaml.Unmarshal([]byte(manifest), obj)).To(Succeed(), manifest)
		if namespaced, err := server.Client.IsObjectNamespaced(obj); err == nil && namespaced {
			obj.SetNamespace(namespace)
		}
		g.Expect(server.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(obj.DeepCopy()), client.FieldOwner("test"), client.ForceOwnership)).To(Succeed(), manifest)
		if status, _, _ := unstructured.NestedMap(obj.Object, "status"); len(status) > 0 && obj.GetKind() != "VirtualMachineInstance" {
			g.Expect(server.Client.Status().Patch(t.Context(), obj.DeepCopy(), client.Merge)).To(Succeed(), manifest)
		}
		t.Cleanup(func() { g.Expect(client.IgnoreNotFound(server.Client.Delete(context.Background(), obj))).To(Succeed()) })
	}
}

// ours returns an object of the cluster shop, from the entries of its annotations, spec and status.
func ours(kind, name, annotations, spec, status string) string {
	return fmt.Sprintf(`{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: %s, spec: {%s}, status: {%s},
  metadata: {name: %s, labels: {cluster.x-k8s.io/cluster-name: shop}, annotations: {%s}}}`, kind, spec, status, name, annotations)
}

// deployment takes more entries for its metadata, its container and its Pod's spec.
func deployment(name, metadata, container, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, %s}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main, %s}], %s}}}}`, name, metadata, container, pod)
}

// about returns the findings that name an object, as Kind/name.
func about(findings []doctor.Finding, object string) []doctor.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f doctor.Finding) bool { return !slices.Contains(f.Objects, object) })
}
