// Package crds is `berth update-crds`, which the chart runs before an upgrade where Helm does not own the CRDs.
package crds

import (
	"context"
	"fmt"
	"io"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/config"
)

const fieldManager = "berth-update-crds"

// Update applies this release's CRDs of the given names, and tells out what it did with each.
func Update(ctx context.Context, c client.Client, names []string, out io.Writer) error {
	for _, name := range names {
		wanted, err := shipped(name)
		if err != nil {
			return err
		}
		live := &apiextensionsv1.CustomResourceDefinition{}
		if err := c.Get(ctx, client.ObjectKey{Name: name}, live); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("reading CRD %s: %w", name, err)
		}
		if tool := otherTool(live); tool != "" {
			fmt.Fprintf(out, "left %s to %s, which wrote its schema\n", name, tool)
			continue
		}
		if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(wanted), client.FieldOwner(fieldManager), client.ForceOwnership); err != nil {
			return fmt.Errorf("applying CRD %s: %w", name, err)
		}
		fmt.Fprintln(out, "applied", name)
	}
	return nil
}

// shipped returns a CRD of this release. It is unstructured, as an apply would claim the zero fields of a typed one.
func shipped(name string) (*unstructured.Unstructured, error) {
	plural, group, _ := strings.Cut(name, ".")
	text, err := config.CRDs.ReadFile("crd/" + group + "_" + plural + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("this release of Berth has no CRD %s; the chart's image must be of the chart's release", name)
	}
	crd := &unstructured.Unstructured{}
	return crd, yaml.Unmarshal(text, crd)
}

// otherTool names a tool such as Flux that alone has written a CRD's schema, and would undo a change. Nobody keeps up what
// kubectl wrote, or what Helm left behind when the release got skipCRDs.
func otherTool(crd *apiextensionsv1.CustomResourceDefinition) (tool string) {
	for _, entry := range crd.ManagedFields {
		if entry.FieldsV1 == nil || !strings.Contains(entry.FieldsV1.GetRawString(), `"f:versions"`) {
			continue
		}
		if tool = entry.Manager; tool == fieldManager || tool == "helm" || strings.HasPrefix(tool, "kubectl") {
			return ""
		}
	}
	return tool
}
