package node

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// scanChunk is how much of a disk is read at a time.
const scanChunk = 4 << 20

// requireExpendable refuses to have a disk without a signature formatted, unless it is new or reads as zeros throughout.
// Its data may be a filesystem that has lost its first blocks, or a raw volume's.
func (s *Service) requireExpendable(ctx context.Context, d disk, v volume) error {
	if v.fresh && !s.host.wasMounted(v.serial) {
		return nil
	}
	offset, err := s.scans.firstData(ctx, d, v.id)
	if err != nil || offset < 0 {
		return err
	}
	return status.Errorf(codes.FailedPrecondition,
		"disk %s has no filesystem signature but holds data at byte %d, and was left untouched: repair its filesystem, "+
			"or %s volumeMode Block; if the data is of no value, delete the claim or fill the disk with zeros", d.path, offset, remake)
}

// scans holds how far each volume has read as zeros. A large one takes several calls, in which nobody can write to it.
type scans struct{ offsets sync.Map }

func (s *scans) forget(volume string) { s.offsets.Delete(volume) }

// firstData returns the offset of the first byte that is not zero, or -1.
func (s *scans) firstData(ctx context.Context, d disk, volume string) (int64, error) {
	device, err := os.Open(d.path)
	if err != nil {
		return 0, err
	}
	defer device.Close()
	resumed, _ := s.offsets.LoadAndDelete(volume)
	offset, _ := resumed.(int64)
	for chunk := make([]byte, scanChunk); ctx.Err() == nil; offset += scanChunk {
		n, err := device.ReadAt(chunk, offset)
		if bytes.Count(chunk[:n], []byte{0}) != n {
			return offset + int64(slices.IndexFunc(chunk, func(b byte) bool { return b != 0 })), nil
		}
		if errors.Is(err, io.EOF) {
			return -1, nil
		} else if err != nil {
			return 0, fmt.Errorf("cannot tell what disk %s holds, so it was left untouched: %w", d.path, err)
		}
	}
	s.offsets.Store(volume, offset)
	return 0, status.Errorf(codes.DeadlineExceeded, "disk %s is not known to be new, and its first %d bytes are blank; the next call reads on", d.path, offset)
}

// wasMounted is also true if that cannot be told. An attachment says "fresh" for as long as it lasts, so only the node
// knows when that has ceased to be true.
func (h Host) wasMounted(serial string) bool {
	_, err := os.Stat(h.mark(serial))
	return !errors.Is(err, fs.ErrNotExist)
}

func (h Host) mark(serial string) string {
	return filepath.Join(h.Marks, hex.EncodeToString([]byte(serial)))
}

// noteMounted must have returned before a pod writes to a fresh volume.
func (h Host) noteMounted(serial string) error {
	if err := os.MkdirAll(h.Marks, 0o700); err != nil {
		return err
	}
	h.pruneMarks()
	mark, err := os.Create(h.mark(serial))
	if err != nil {
		return err
	}
	return errors.Join(mark.Sync(), mark.Close())
}

// markLife keeps the mark of a disk that is only away while its VM restarts.
const markLife = 30 * 24 * time.Hour

// pruneMarks removes the old marks of disks that have left. One that stays costs only an inode.
func (h Host) pruneMarks() {
	disks, err := h.disks()
	marks, _ := os.ReadDir(h.Marks)
	for _, mark := range marks {
		serial, _ := hex.DecodeString(mark.Name())
		info, statErr := mark.Info()
		if err == nil && statErr == nil && time.Since(info.ModTime()) > markLife && !slices.ContainsFunc(disks, func(d disk) bool { return d.hasSerial(string(serial)) }) {
			_ = os.Remove(filepath.Join(h.Marks, mark.Name()))
		}
	}
}
