package manifest

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// manifestsIn returns the YAML and JSON files in a folder and below it, leaving out hidden ones and a chart's templates.
func (r *Reader) manifestsIn(folder string) ([]string, error) {
	var files []string
	root := os.DirFS(folder)
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir() && entry.Name() == "templates":
			if _, err := fs.Stat(root, path.Join(path.Dir(name), "Chart.yaml")); err == nil {
				r.warn(filepath.Join(folder, name), "a chart's templates are passed over; plan the output of `helm template` instead")
				return fs.SkipDir
			}
		}
		if hidden || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) {
			return nil
		}
		// Stat follows links. A pipe that nobody named would only block.
		info, err := fs.Stat(root, name)
		if err == nil && info.Mode().IsRegular() {
			files = append(files, filepath.Join(folder, name))
		}
		return err
	})
	if err == nil && len(files) == 0 {
		return nil, errors.New("the folder has no .yaml, .yml or .json file")
	}
	// A kustomization goes first, as it tells which files are only patches.
	first := slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !isKustomization(file) })
	return append(first, slices.DeleteFunc(files, isKustomization)...), err
}

func isKustomization(file string) bool {
	return slices.Contains([]string{"kustomization.yaml", "kustomization.yml"}, filepath.Base(file))
}

// notePatches remembers the files that a kustomization applies to other objects.
func (r *Reader) notePatches(file string, root *yaml.Node) {
	var kustomization struct {
		Patches []struct{ Path string }
		Merges  []string `yaml:"patchesStrategicMerge"`
	}
	_ = root.Decode(&kustomization) // What does not fit is kustomize's to refuse.
	for _, patch := range kustomization.Patches {
		kustomization.Merges = append(kustomization.Merges, patch.Path)
	}
	for _, patch := range kustomization.Merges {
		r.patches.Insert(filepath.Join(filepath.Dir(file), patch))
	}
}

// isObject reports whether a document is meant as an object or a list of them. One that only lost its kind still is.
func isObject(node *yaml.Node) bool {
	if node = resolved(node); node.Kind == yaml.SequenceNode {
		return slices.ContainsFunc(node.Content, isObject)
	}
	entries, err := fields(node)
	if err != nil {
		return node.Kind == yaml.MappingNode
	}
	has := func(key string) bool { return !isNull(entries[key]) }
	return has("apiVersion") && (has("kind") || has("metadata")) || has("metadata") && (has("kind") || has("spec") || has("provisioner")) || has("items")
}
