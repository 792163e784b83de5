package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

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
