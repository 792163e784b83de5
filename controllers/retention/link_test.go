package retention_test

import (
	"net/http"
	"path"
	"sync"
	"sync/atomic"

	"github.com/capi-berth/berth/internal/testenv"
)

// link is a way to the remote server that a test can cut.
type link struct {
	*testenv.Proxy
	down atomic.Bool

	mu sync.Mutex
	// written names the object of each write.
	written []string
}

func (f *fixture) link() *link {
	l := &link{}
	l.Proxy = testenv.NewProxy(f.T, f.remote.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if l.down.Load() {
			http.Error(w, "cut", http.StatusBadGateway)
			return
		}
		if r.Method != http.MethodGet {
			l.mu.Lock()
			l.written = append(l.written, path.Base(r.URL.Path))
			l.mu.Unlock()
		}
		server.ServeHTTP(w, r)
	})
	return l
}

func (l *link) cut() {
	l.down.Store(true)
	l.CloseClientConnections()
}

func (l *link) writes() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.written
}
