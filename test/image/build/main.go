// Build writes Berth's image. `make image` runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/capi-berth/berth/test/image"
)

func main() {
	base := flag.String("base", "", "the layer of Debian's programs; without -binary it is written, and with it read")
	binary := flag.String("binary", "", "the berth binary")
	name := flag.String("name", "", "the image's name and tag")
	version := flag.String("version", "", "the binary's version")
	archive := flag.String("o", "", "the archive to write")
	flag.Parse()

	var err error
	switch {
	case *base == "":
		err = errors.New("-base is required")
	case *binary == "":
		err = writeBase(*base)
	default:
		err = writeImage(*archive, *name, *version, *base, *binary)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func writeBase(path string) error {
	files, err := image.Debian()
	if err != nil {
		return err
	}
	layer, err := files.Tar()
	if err != nil {
		return err
	}
	return os.WriteFile(path, layer, 0o644)
}

func writeImage(archive, name, version, base, binary string) error {
	const installed = "usr/local/bin/berth"
	debian, err := os.ReadFile(base)
	if err != nil {
		return err
	}
	files := image.Files{}
	if err := files.Add(installed, binary, 0o755); err != nil {
		return err
	}
	berth, err := files.Tar()
	if err != nil {
		return err
	}
	return image.Write(archive, name, v1.Config{
		Entrypoint: []string{"/" + installed},
		User:       image.User,
		Env:        []string{image.Path},
		Labels: map[string]string{
			"org.opencontainers.image.title":    "berth",
			"org.opencontainers.image.version":  version,
			"org.opencontainers.image.source":   "https://github.com/capi-berth/berth",
			"org.opencontainers.image.licenses": "Apache-2.0",
		},
	}, debian, berth)
}
