package node

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
)

// lapsing ends after one look at it.
type lapsing struct {
	context.Context
	looked *bool
}

func (l lapsing) Err() error {
	if *l.looked {
		return context.DeadlineExceeded
	}
	*l.looked = true
	return nil
}

func TestAScanThatRunsOutOfTimeGoesOnInTheNextCall(t *testing.T) {
	g, d := NewWithT(t), disk{path: filepath.Join(t.TempDir(), "disk")}
	g.Expect(os.WriteFile(d.path, append(make([]byte, 2*scanChunk), 1), 0o600)).To(Succeed())
	var s scans
	for range 2 {
		g.Expect(s.firstData(lapsing{t.Context(), new(false)}, d, "v")).Error().To(failWith(codes.DeadlineExceeded, "the next call reads on"))
	}
	g.Expect(s.firstData(lapsing{t.Context(), new(false)}, d, "v")).To(BeEquivalentTo(2 * scanChunk))
}
