package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/backend"
)

const (
	dataFolder = "data"
	// layoutMark records the layout in the export itself, where every node and every copy of the volume finds it. It is a
	// symbolic link, which is made whole or not at all, and only once.
	layoutMark = ".berth-layout"
)

// systemFiles are in an export's root before any pod has written.
var systemFiles = []string{"disk.img", "lost+found", ".snapshot", layoutMark}

// layoutInUse returns the layout in which a pod of this node has the export, or "". A subPath's mount has another name.
func layoutInUse(export backend.Export) (layout infrav1.ShareLayout, _ error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !isNFS(m.FSType) || filepath.Base(m.Mountpoint) != "mount", false
	})
	for _, m := range mounts {
		switch m.Source {
		case source(export):
			layout = infrav1.LayoutRoot
		case source(export) + "/" + dataFolder:
			return infrav1.LayoutData, err
		}
	}
	return layout, err
}

// layOut returns the folder of a mounted export that pods see. It never moves or removes a file.
func (sh *share) layOut(id, root string, inUse infrav1.ShareLayout) (string, error) {
	mark, data := filepath.Join(root, layoutMark), filepath.Join(root, dataFolder)
	marked, err := os.Readlink(mark)
	if errors.Is(err, fs.ErrNotExist) {
		if err = sh.record(id, root, inUse); err == nil {
			marked, err = os.Readlink(mark)
		}
	}
	if err != nil {
		return "", fmt.Errorf("laying out %s: %w", sh.export, err)
	}
	switch layout := cmp.Or(sh.layout, infrav1.ShareLayout(marked)); layout {
	case infrav1.LayoutRoot:
		return root, nil
	case infrav1.LayoutData:
		// A link would lead the bind to the node's own files.
		if info, err := os.Lstat(data); err != nil || !info.IsDir() {
			return "", undecided(id, "is to have its files in the folder data, and has no such folder")
		}
		return data, nil
	}
	return "", undecided(id, fmt.Sprintf("has the unknown layout %q in its link %s", marked, layoutMark))
}

func (sh *share) record(id, root string, inUse infrav1.ShareLayout) error {
	entries, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return slices.Contains(systemFiles, entry.Name()) })
	hasData := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == dataFolder && entry.IsDir() })
	layout := cmp.Or(sh.layout, inUse)
	switch {
	case layout != "":
	case !hasData, sh.hint == infrav1.LayoutRoot:
		layout = infrav1.LayoutRoot
	case len(entries) > 1:
		return undecided(id, "has both a folder data and other files")
	case sh.hint == "":
		return status.Errorf(codes.FailedPrecondition, "volume %s has only a folder data, which is Cozystack's since its v1.2 and a user's before; "+
			"have the operator set spec.sharedFilesystems.takeoverLayout on the StorageBridge to Data or Root, and then delete the pod", id)
	default:
		layout = infrav1.LayoutData
	}
	if layout == infrav1.LayoutData && (len(entries) == 0 || hasData) {
		if err := makeWorldWritable(filepath.Join(root, dataFolder)); err != nil {
			return err
		}
	}
	// Another node may have been quicker.
	if err := os.Symlink(string(layout), filepath.Join(root, layoutMark)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// makeWorldWritable makes a folder that any pod can write, as kubelet applies no fsGroup to a shared volume. One with files stays as it is.
func makeWorldWritable(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	if entries, err := os.ReadDir(folder); err != nil || len(entries) > 0 {
		return err
	}
	return os.Chmod(folder, 0o777)
}

func undecided(id, finding string) error {
	return status.Errorf(codes.FailedPrecondition, "volume %s %s, so it is not certain which folder its pods should see; "+
		"have the operator annotate its DataVolume %s=Root or Data, and then delete the pod", id, finding, infrav1.LayoutAnnotation)
}
