package manifest

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"go.yaml.in/yaml/v3"
)

// textFields hold only text, so that a zone named 1.10 or a parameter set to false means what was written.
var textFields = []string{
	"parameters", "labels", "annotations", "nodeSelector", "matchLabels", "values",
	"name", "namespace", "failureDomain", "storageClassName", "claimName",
}

// booleans are those of YAML 1.1, which kubectl reads. The parser knows only true and false.
var booleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

func resolved(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

// fields returns the entries of a mapping, with those that it merges in by "<<".
func fields(mapping *yaml.Node) (map[string]*yaml.Node, error) {
	if mapping.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: expected an object with fields, found %.40q", mapping.Line, mapping.Value)
	}
	entries := make(map[string]*yaml.Node, len(mapping.Content)/2)
	var bases []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := resolved(pair[0]), resolved(pair[1])
		switch {
		case key.Kind != yaml.ScalarNode:
			return nil, fmt.Errorf("line %d: a key is not text; if this is a template, render it first", key.Line)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			bases = append(bases, value.Content...)
		case key.Tag == "!!merge":
			bases = append(bases, value)
		case entries[key.Value] != nil:
			return nil, fmt.Errorf("line %d: the key %.80q appears twice; remove one, or put --- between two objects", key.Line, key.Value)
		default:
			entries[key.Value] = value
		}
	}
	for _, base := range bases {
		inherited, err := fields(resolved(base))
		if err != nil {
			return nil, err
		}
		maps.Copy(inherited, entries)
		entries = inherited
	}
	return entries, nil
}

// converter turns YAML into the values of JSON.
type converter struct {
	// unquoted are the scalars that were taken as text against YAML's rules.
	unquoted []*yaml.Node
}

func (c *converter) value(node *yaml.Node, text bool) (any, error) {
	switch node = resolved(node); node.Kind {
	case yaml.MappingNode:
		entries, err := fields(node)
		if err != nil {
			return nil, err
		}
		object := make(map[string]any, len(entries))
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if object[key], err = c.value(entries[key], text || slices.Contains(textFields, key)); err != nil {
				return nil, err
			}
		}
		return object, nil
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if list[i], err = c.value(item, text); err != nil {
				return nil, err
			}
		}
		return list, nil
	default:
		return c.scalar(node, text)
	}
}

func (c *converter) scalar(node *yaml.Node, text bool) (any, error) {
	truth, oldBoolean := booleans[node.Value]
	oldBoolean = oldBoolean && node.Style == 0
	switch {
	case isNull(node):
		return nil, nil
	case !oldBoolean && !slices.Contains([]string{"!!bool", "!!int", "!!float"}, node.ShortTag()):
		return node.Value, nil
	case text:
		c.unquoted = append(c.unquoted, node)
		return node.Value, nil
	case oldBoolean:
		return truth, nil
	}
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, fmt.Errorf("line %d: %w", node.Line, err)
	}
	if number, ok := value.(float64); ok && (math.IsNaN(number) || math.IsInf(number, 0)) {
		return nil, fmt.Errorf("line %d: %s is not a finite number", node.Line, node.Value)
	}
	return value, nil
}
