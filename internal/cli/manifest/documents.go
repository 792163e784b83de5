package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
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
