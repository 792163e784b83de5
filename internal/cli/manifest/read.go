// Package manifest reads Kubernetes objects from files as people save them, and refuses what it could only guess at.
package manifest

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// MaxSize is the most that a Reader takes, in bytes, over all its input.
const MaxSize = 64 << 20

// Reader collects the objects of some kinds. An error names the file and the document, and ends the reader's use.
type Reader struct {
	// Objects are distinct, and in the order of the input.
	Objects []client.Object
	// Warnings tell of things that were read here but that kubectl would refuse.
	Warnings []string

	kinds           []schema.GroupVersionKind
	seen            map[identity]sighting
	patches         sets.Set[string]
	size            int64
	values, aliased int
}

// NewReader returns a reader for some kinds of Berth's scheme, which passes over all others. An object of another version
// is read as if it had the version given, so the fields that matter must be alike in both.
func NewReader(kinds ...schema.GroupVersionKind) *Reader {
	return &Reader{kinds: kinds, seen: map[identity]sighting{}, patches: sets.New[string]()}
}

// ReadPath reads a file, or the YAML and JSON files in a folder and below it. In a folder it passes over what is no
// object, such as a kustomization or Helm's values.
func (r *Reader) ReadPath(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return r.readFile(path, false)
	}
	files, err := r.manifestsIn(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, file := range files {
		if r.patches.Has(file) {
			r.warn(file, "a kustomization's patch is passed over; plan the output of `kubectl kustomize` instead")
		} else if err := r.readFile(file, true); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) readFile(path string, inFolder bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.read(path, file, inFolder)
}

// Read reads one stream of YAML or JSON documents, whose name is for messages.
func (r *Reader) Read(name string, stream io.Reader) error { return r.read(name, stream, false) }

func (r *Reader) read(name string, stream io.Reader, inFolder bool) error {
	data, err := io.ReadAll(io.LimitReader(stream, MaxSize-r.size+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if r.size += int64(len(data)); r.size > MaxSize {
		return fmt.Errorf("%s: the input is larger than %d MiB", name, MaxSize>>20)
	}
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return fmt.Errorf("%s: line %d is not valid UTF-8; save the file as UTF-8", name, 1+bytes.Count(text, []byte("\n")))
	}
	// YAML allows a byte order mark before each document, as files that were joined have, but its parser does not.
	text = bytes.ReplaceAll(text, []byte("\n\uFEFF"), []byte("\n"))
	if len(bytes.TrimSpace(text)) == 0 {
		r.warn(name, "it is empty")
	}
	number := 0
	for root, err := range documents(text) {
		number++
		where := fmt.Sprintf("%s, document %d", name, number)
		if err == nil {
			err = r.measure(root, 0, false)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
		if inFolder && isKustomization(name) {
			r.notePatches(name, root)
		}
		if inFolder && !isNull(root) && !isObject(root) {
			r.warn(where, "it is no Kubernetes object, and is passed over")
		} else if err := r.add(where, root, schema.GroupVersionKind{}); err != nil {
			return err
		}
	}
	return nil
}
