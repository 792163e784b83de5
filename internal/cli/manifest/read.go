// Package manifest reads Kubernetes objects from files as people save them, and refuses what it could only guess at.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	size            int64
	values, aliased int
}

// NewReader returns a reader for some kinds of Berth's scheme, which passes over all others. An object of another version
// is read as if it had the version given, so the fields that matter must be alike in both.
func NewReader(kinds ...schema.GroupVersionKind) *Reader {
	return &Reader{kinds: kinds, seen: map[identity]sighting{}}
}

// ReadPath reads a file, or the YAML and JSON files in a folder and below it, leaving out hidden ones.
func (r *Reader) ReadPath(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	files := []string{path}
	if info.IsDir() {
		if files, err = manifestsIn(path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for _, file := range files {
		if err := r.readFile(file); err != nil {
			return err
		}
	}
	return nil
}

func manifestsIn(folder string) ([]string, error) {
	var files []string
	err := fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			return nil
		}
		// Stat follows links. A pipe that nobody named would only block.
		path := filepath.Join(folder, name)
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() {
			files = append(files, path)
		}
		return err
	})
	if err == nil && len(files) == 0 {
		return nil, errors.New("the folder has no .yaml, .yml or .json file")
	}
	return files, err
}

func (r *Reader) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.Read(path, file)
}

// Read reads one stream of YAML or JSON documents, whose name is for messages.
func (r *Reader) Read(name string, stream io.Reader) error {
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
		if err := r.add(where, root, schema.GroupVersionKind{}); err != nil {
			return err
		}
	}
	return nil
}
