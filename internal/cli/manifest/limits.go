package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"runtime/metrics"

	"go.yaml.in/yaml/v3"
)

const (
	// maxDepth is several times that of the deepest CustomResourceDefinitions.
	maxDepth = 200
	// maxValues keeps memory in bounds: a decoded value takes some 200 bytes, and may be written in two. MaxSize of real
	// manifests has about half as many.
	maxValues = 4_000_000
	// maxParseMemory stops the parser in a document that has far more, since values can be counted only once it is done.
	maxParseMemory = 1 << 30
	// maxAliased is how much YAML aliases may add to the input, counted in bytes.
	maxAliased = 16 << 20
)

var (
	errTooDeep = fmt.Errorf("the input is nested more than %d levels deep", maxDepth)
	errTooMany = fmt.Errorf("the input has more than %d values", maxValues)
)

// meteredReader fails once the program has allocated maxParseMemory since a document's first read.
type meteredReader struct {
	text     *bytes.Reader
	start    uint64
	exceeded bool
}

func (r *meteredReader) Read(into []byte) (int, error) {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	allocated := sample[0].Value.Uint64()
	r.start = cmp.Or(r.start, allocated)
	if r.exceeded = allocated-r.start > maxParseMemory; r.exceeded {
		return 0, errTooMany
	}
	return r.text.Read(into)
}

// measure refuses a document that is too deep or too large once its aliases are expanded. Later walks rely on that.
func (r *Reader) measure(node *yaml.Node, depth int, aliased bool) error {
	if depth > maxDepth {
		return errTooDeep
	}
	if r.values++; r.values > maxValues {
		return errTooMany
	}
	if aliased {
		const perNode = 16
		if r.aliased += perNode + len(node.Value); r.aliased > maxAliased {
			return fmt.Errorf("YAML aliases expand the input by more than %d MiB", maxAliased>>20)
		}
	}
	if node.Kind == yaml.AliasNode {
		return r.measure(node.Alias, depth+1, true)
	}
	for _, child := range node.Content {
		if err := r.measure(child, depth+1, aliased); err != nil {
			return err
		}
	}
	return nil
}
