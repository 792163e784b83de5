package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"runtime/metrics"
	"strings"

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

// documents yields the root of each document, up to the first error.
func documents(text []byte) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		input := &meteredReader{text: bytes.NewReader(text)}
		next := yamlDocuments(text, input)
		if isJSON(text) {
			next = jsonDocuments(text, input)
		}
		for {
			root, err := next()
			if input.exceeded {
				err = errTooMany
			}
			if errors.Is(err, io.EOF) || !yield(root, err) || err != nil {
				return
			}
			input.start = 0
		}
	}
}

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

// isJSON reports whether the text needs a JSON parser. YAML covers neither all JSON escapes nor a stream of values, as jq
// writes them, but it does cover comments and separators around JSON.
func isJSON(text []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(text))
	var first json.RawMessage
	if decoder.Decode(&first) != nil || !bytes.ContainsAny(first[:1], "{[") {
		return false
	}
	rest := bytes.TrimSpace(text[decoder.InputOffset():])
	return len(rest) == 0 || bytes.ContainsAny(rest[:1], "{[")
}

func yamlDocuments(text []byte, input io.Reader) func() (*yaml.Node, error) {
	decoder := yaml.NewDecoder(input)
	return func() (*yaml.Node, error) {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case err == nil:
			return document.Content[0], nil
		case strings.Contains(err.Error(), "exceeded max depth"):
			return nil, errTooDeep
		case errors.Is(err, io.EOF):
			return nil, err
		}
		return nil, fmt.Errorf("%w%s", err, likelyCause(text))
	}
}

// likelyCause names what often breaks pasted YAML, which the parser's own words do not give away.
func likelyCause(text []byte) string {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		switch {
		case bytes.ContainsRune(line, 0):
			return fmt.Sprintf("; line %d has NUL bytes, so save the file as UTF-8, or as UTF-16 with a byte order mark", number)
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown fence", number)
		case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
			return fmt.Sprintf("; line %d has a tab, and YAML is indented with spaces, not tabs", number)
		case bytes.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", number)
		}
	}
	return ""
}

// jsonParser builds the tree that the YAML parser would.
type jsonParser struct {
	*json.Decoder
	text []byte
	// line is the line at offset.
	line   int
	offset int64
}

func jsonDocuments(text []byte, input io.Reader) func() (*yaml.Node, error) {
	p := &jsonParser{Decoder: json.NewDecoder(input), text: text, line: 1}
	p.UseNumber()
	return func() (*yaml.Node, error) { return p.value(0) }
}

func (p *jsonParser) token(depth int) (json.Token, error) {
	token, err := p.Token()
	p.line += bytes.Count(p.text[p.offset:p.InputOffset()], []byte("\n"))
	p.offset = p.InputOffset()
	switch {
	case errors.Is(err, io.EOF) && depth == 0:
		return nil, io.EOF
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	case err == nil:
		return token, nil
	}
	return nil, fmt.Errorf("json: line %d: %w", p.line, err)
}

func (p *jsonParser) value(depth int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	token, err := p.token(depth)
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line, Value: fmt.Sprint(token)}
	switch token {
	case nil:
		node.Value = "null"
		return node, nil
	case json.Delim('{'):
		node.Kind = yaml.MappingNode
	case json.Delim('['):
		node.Kind = yaml.SequenceNode
	default:
		if _, ok := token.(string); ok {
			node.Style = yaml.DoubleQuotedStyle
		}
		return node, nil
	}
	for p.More() {
		child, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = p.token(depth + 1)
	return node, err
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
