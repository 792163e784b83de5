package retention_test

import (
	"net/http"
	"path"
	"sync"
	"sync/atomic"

	"github.com/capi-berth/berth/internal/testenv"
)

// link is a way to a server that a test can cut.
type link struct {
	*testenv.Proxy
	down atomic.Bool
	// silent drops what the open watches would deliver, and refuses all else but the probes.
	silent atomic.Bool

	mu sync.Mutex
	// written names the object of each write.
	written []string
}

func (f *fixture) link(to *testenv.Server) *link {
	l := &link{}
	l.Proxy = testenv.NewProxy(f.T, to.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if l.down.Load() || l.silent.Load() && r.URL.Path != "/" {
			http.Error(w, "cut", http.StatusBadGateway)
			return
		}
		if r.Method != http.MethodGet {
			l.mu.Lock()
			l.written = append(l.written, path.Base(r.URL.Path))
			l.mu.Unlock()
		}
		server.ServeHTTP(muffled{w, &l.silent}, r)
	})
	return l
}

type muffled struct {
	http.ResponseWriter
	silent *atomic.Bool
}

func (m muffled) Write(data []byte) (int, error) {
	if m.silent.Load() {
		return len(data), nil
	}
	return m.ResponseWriter.Write(data)
}

func (m muffled) Unwrap() http.ResponseWriter { return m.ResponseWriter }

func (l *link) cut() {
	l.down.Store(true)
	l.CloseClientConnections()
}

func (l *link) writes() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.written
}
