// Apidocs prints the API reference, in Markdown, for the CRD files that it is given.
package main

import (
	"cmp"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

type schema = apiextensionsv1.JSONSchemaProps

func main() {
	var crds []apiextensionsv1.CustomResourceDefinition
	for _, file := range os.Args[1:] {
		var crd apiextensionsv1.CustomResourceDefinition
		data, err := os.ReadFile(file)
		if err == nil {
			err = yaml.Unmarshal(data, &crd)
		}
		if err != nil {
			log.Fatalf("%s: %v", file, err)
		}
		crds = append(crds, crd)
	}

	fmt.Print("# API reference\n\n<!-- make generate writes this page from the comments in api/. -->\n\n")
	fmt.Print("Every kind is namespaced. In a path, `[]` stands for each item of a list and `*` for each value of a map.\n\n")
	for _, crd := range crds {
		fmt.Printf("- %s\n", link(crd.Spec.Names.Kind))
	}
	for _, crd := range crds {
		printKind(crd.Spec)
	}
}

func link(kind string) string { return fmt.Sprintf("[%s](#%s)", kind, strings.ToLower(kind)) }

func printKind(crd apiextensionsv1.CustomResourceDefinitionSpec) {
	version := crd.Versions[0]
	root := version.Schema.OpenAPIV3Schema
	fmt.Printf("\n## %s\n\n`%s/%s`. %s\n\n", crd.Names.Kind, crd.Group, version.Name, oneLine(root.Description))
	fmt.Print("| Field | Type | Description |\n|---|---|---|\n")
	for _, name := range []string{"spec", "status"} {
		if part, ok := root.Properties[name]; ok {
			printField(crd.Names.Kind, name, part, slices.Contains(root.Required, name))
		}
	}
}

func printField(kind, path string, field schema, required bool) {
	row := func(typeName, description string) {
		fmt.Printf("| `%s` | %s | %s |\n", path, typeName, strings.ReplaceAll(oneLine(description), "|", `\|`))
	}
	if made, isTemplate := strings.CutSuffix(kind, "Template"); isTemplate && path == "spec.template.spec" {
		row("object", "Required, and immutable. The `spec` of a "+link(made)+".")
		return
	}
	item, suffix := element(field)
	if name := wellKnown(item); name != "" {
		row(strings.Replace(typeOf(field), "object", name, 1), describe(field, required))
		return
	}
	row(typeOf(field), describe(field, required))
	for _, name := range slices.Sorted(maps.Keys(item.Properties)) {
		printField(kind, path+suffix+"."+name, item.Properties[name], slices.Contains(item.Required, name))
	}
}

// element returns the schema of a list's items or a map's values, or else the field's own.
func element(field schema) (_ schema, pathSuffix string) {
	switch {
	case field.Items != nil:
		return *field.Items.Schema, "[]"
	case field.AdditionalProperties != nil && field.AdditionalProperties.Schema != nil:
		return *field.AdditionalProperties.Schema, ".*"
	}
	return field, ""
}

// wellKnown names a type of Kubernetes' own, whose fields need no repeating. All must match, as Berth's types share some.
func wellKnown(object schema) string {
	return map[string]string{
		"lastTransitionTime message observedGeneration reason status type": "Condition",
		"apiVersion fieldPath kind name namespace resourceVersion uid":     "ObjectReference",
		"matchExpressions matchLabels":                                     "LabelSelector",
		"key operator values":                                              "LabelSelectorRequirement",
		"claims limits requests":                                           "ResourceRequirements",
	}[strings.Join(slices.Sorted(maps.Keys(object.Properties)), " ")]
}

func typeOf(field schema) string {
	switch item, suffix := element(field); suffix {
	case "[]":
		return "list of " + typeOf(item)
	case ".*":
		return "map of " + typeOf(item)
	}
	return cmp.Or(field.Type, "integer or string")
}

func describe(field schema, required bool) string {
	summary, _, _ := strings.Cut(field.Description, "\nMore info:")
	summary, _, _ = strings.Cut(summary, " This is a copy of customizable fields") // Cluster API goes on about its Go types.
	sentences := []string{summary}
	if required {
		sentences = append(sentences, "Required.")
	}
	item, _ := element(field)
	var choices []string
	for _, choice := range item.Enum {
		choices = append(choices, literal(choice))
	}
	if choices != nil {
		sentences = append(sentences, "One of "+strings.Join(choices, ", ")+".")
	}
	if field.Default != nil {
		sentences = append(sentences, "Default: "+literal(*field.Default)+".")
	}
	for _, rule := range field.XValidations {
		sentences = append(sentences, "Rule: "+cmp.Or(rule.Message, rule.Rule)+".")
	}
	return strings.Join(sentences, " ")
}

func literal(value apiextensionsv1.JSON) string {
	return "`" + strings.Trim(string(value.Raw), `"`) + "`"
}

// oneLine also keeps a placeholder such as <name> from being taken for HTML.
func oneLine(text string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(text), " "), "<", "&lt;")
}
