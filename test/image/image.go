// Package image assembles container images without a daemon, a registry or a base image.
package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Path is the PATH of every image.
const Path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"

// File is a regular file, unless it is a link.
type File struct {
	Data []byte
	Mode fs.FileMode
	Link string
}

// Files maps paths, without the leading slash, to their contents.
type Files map[string]File

// Add copies a file from this machine, following links.
func (f Files) Add(to, from string, mode fs.FileMode) error {
	data, err := os.ReadFile(from)
	f[to] = File{Data: data, Mode: mode}
	return err
}

// Tar returns the files as a layer. It has no times or owners, so the same files give the same bytes.
func (f Files) Tar() ([]byte, error) {
	headers := map[string]*tar.Header{"tmp": {Typeflag: tar.TypeDir, Mode: 0o1777}}
	for name, file := range f {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Mode: int64(file.Mode), Size: int64(len(file.Data))}
		if file.Link != "" {
			headers[name] = &tar.Header{Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: file.Link}
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.ModTime = name, time.Unix(0, 0)
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f[name].Data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return layer.Bytes(), err
}

// Write saves an image for this machine's architecture, in the format of `docker save`.
func Write(archive, reference string, config v1.Config, layers ...[]byte) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return fmt.Errorf("image name %q: %w", reference, err)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return err
	}
	for _, data := range layers {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
		if err != nil {
			return err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return err
		}
	}
	if err := tarball.WriteToFile(archive, tag, image); err != nil {
		return errors.Join(err, os.Remove(archive))
	}
	return nil
}

// Reference returns the name of the image in an archive.
func Reference(archive string) (string, error) {
	manifest, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(archive) })
	if err != nil {
		return "", err
	}
	if len(manifest) != 1 || len(manifest[0].RepoTags) != 1 {
		return "", fmt.Errorf("%s does not hold one image with one name", archive)
	}
	return manifest[0].RepoTags[0], nil
}
