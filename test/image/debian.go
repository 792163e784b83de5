package image

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// packages hold the programs. The libraries that they depend on are fetched too.
var packages = []string{"mount", "util-linux", "e2fsprogs", "xfsprogs", "coreutils", "ca-certificates", "base-files"}

var libraryPackage = regexp.MustCompile(`^(z?lib|gcc-.*-base$)`)

// programs are what the node plugin runs, its readiness probe, and xfs_repair for an operator to run.
var programs = []string{
	"mount", "umount", "blkid", "blockdev", "fsck", "test",
	"mkfs.ext2", "mkfs.ext3", "mkfs.ext4", "fsck.ext2", "fsck.ext3", "fsck.ext4", "resize2fs",
	"mkfs.xfs", "xfs_growfs", "xfs_repair",
}

// User is the image's user and group, unless a pod says otherwise.
const User = "65532:65532"

// debian is a folder of unpacked packages, and the layer that is picked from them.
type debian struct {
	dir   string
	files Files
	// found locates programs and libraries by their base names, as paths in dir that start with the package.
	found map[string]string
}

// Debian returns the programs that the node plugin needs, their libraries and the CA certificates, from the release
// that apt is set up for. It installs nothing and needs no root.
func Debian() (Files, error) {
	dir, err := os.MkdirTemp("", "berth-debian-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	d := &debian{dir: dir, found: map[string]string{}, files: Files{
		"etc/passwd": {Mode: 0o644, Data: []byte("root:x:0:0::/:\nnonroot:x:" + User + "::/:\n")},
		"etc/group":  {Mode: 0o644, Data: []byte("root:x:0:\nnonroot:x:65532:\n")},
		"etc/mtab":   {Link: "/proc/self/mounts"},
	}}
	for _, step := range []func() error{d.unpack, d.index, d.addPrograms, d.addConfiguration} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return d.files, nil
}

func (d *debian) run(program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = d.dir, &stderr, append(os.Environ(), "LC_ALL=C")
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w (the image needs Debian's apt, after `apt-get update`)\n%s", program, err, &stderr)
	}
	return string(output), nil
}

// withLibraries follows only dependencies on libraries and on their licences, which leaves out xfsprogs' Python.
func (d *debian) withLibraries(names []string) ([]string, error) {
	output, err := d.run("apt-cache", append([]string{"depends", "--important"}, names...)...)
	if err != nil {
		return nil, err
	}
	all := slices.Clone(names)
	for line := range strings.Lines(output) {
		_, name, _ := strings.Cut(strings.TrimSpace(line), "Depends: ")
		if libraryPackage.MatchString(name) && !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	if len(all) == len(names) {
		return all, nil
	}
	return d.withLibraries(all)
}

func (d *debian) unpack() error {
	names, err := d.withLibraries(packages)
	if err != nil {
		return err
	}
	if _, err := d.run("apt-get", append([]string{"download"}, names...)...); err != nil {
		return err
	}
	archives, err := fs.Glob(os.DirFS(d.dir), "*.deb")
	for _, archive := range archives {
		name, _, _ := strings.Cut(archive, "_")
		if _, err := d.run("dpkg-deb", "--raw-extract", archive, name); err != nil {
			return err
		}
	}
	return err
}

func (d *debian) index() error {
	for _, pattern := range []string{"*/*bin/*", "*/usr/*bin/*", "*/lib/*-linux-*/*", "*/usr/lib/*-linux-*/*"} {
		matches, err := fs.Glob(os.DirFS(d.dir), pattern)
		if err != nil {
			return err
		}
		for _, match := range matches {
			d.found[path.Base(match)] = match
		}
	}
	return nil
}

func (d *debian) addPrograms() error {
	for _, program := range programs {
		if err := d.addBinary("usr/sbin/" + program); err != nil {
			return err
		}
	}
	return nil
}

// addBinary adds a program or library, and all that it loads. Nothing is setuid.
func (d *debian) addBinary(to string) error {
	if _, added := d.files[to]; added {
		return nil
	}
	from, ok := d.found[path.Base(to)]
	if !ok {
		return fmt.Errorf("no package holds %s", path.Base(to))
	}
	if err := d.add(to, from, 0o755); err != nil {
		return err
	}
	needs, err := loadedBy(d.files[to].Data)
	if err != nil {
		return fmt.Errorf("%s: %w", from, err)
	}
	for _, need := range needs {
		if err := d.addBinary(need); err != nil {
			return err
		}
	}
	return nil
}

// loadedBy returns where a binary expects its libraries and its loader.
func loadedBy(data []byte) (paths []string, err error) {
	binary, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	libraries, err := binary.ImportedLibraries()
	for _, library := range libraries {
		paths = append(paths, "usr/lib/"+library)
	}
	if section := binary.Section(".interp"); section != nil && err == nil {
		var loader []byte
		loader, err = io.ReadAll(section.Open())
		paths = append(paths, strings.Trim(string(loader), "/\x00"))
	}
	return paths, err
}

// add takes a file from a package.
func (d *debian) add(to, from string, mode fs.FileMode) error {
	if err := d.files.Add(to, filepath.Join(d.dir, from), mode); err != nil {
		return err
	}
	name, _, _ := strings.Cut(from, "/")
	return d.credit(name)
}

// credit adds a package's licence, and its version in the place where vulnerability scanners look.
func (d *debian) credit(name string) error {
	if err := d.files.Add("var/lib/dpkg/status.d/"+name, filepath.Join(d.dir, name, "DEBIAN", "control"), 0o644); err != nil {
		return err
	}
	// A package may link to the documents of another from the same source.
	documents := name
	if other, err := os.Readlink(filepath.Join(d.dir, name, "usr/share/doc", name)); err == nil {
		documents = other
	}
	licence := filepath.Join(d.dir, documents, "usr/share/doc", documents, "copyright")
	return d.files.Add("usr/share/doc/"+name+"/copyright", licence, 0o644)
}

func (d *debian) addConfiguration() error {
	if err := d.add("etc/mke2fs.conf", "e2fsprogs/etc/mke2fs.conf", 0o644); err != nil {
		return err
	}
	if err := d.add("etc/os-release", "base-files/usr/lib/os-release", 0o644); err != nil {
		return err
	}
	authorities := os.DirFS(filepath.Join(d.dir, "ca-certificates/usr/share/ca-certificates/mozilla"))
	entries, err := fs.ReadDir(authorities, ".")
	if err != nil {
		return err
	}
	var bundle []byte
	for _, entry := range entries {
		certificate, err := fs.ReadFile(authorities, entry.Name())
		if err != nil {
			return err
		}
		bundle = append(append(bundle, certificate...), '\n')
	}
	d.files["etc/ssl/certs/ca-certificates.crt"] = File{Data: bundle, Mode: 0o644}
	return d.credit("ca-certificates")
}
