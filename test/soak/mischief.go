package soak

import (
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func down(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
	hangUp(r)
	return true
}

func slow(delay time.Duration) mischief {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) bool {
		time.Sleep(delay)
		server.ServeHTTP(w, r)
		return true
	}
}

func answering(code int, reason metav1.StatusReason) mischief {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if code == http.StatusConflict && r.Method == http.MethodGet {
			return false
		}
		if code == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		refuse(w, code, reason)
		return true
	}
}

// losingRaces answers as KubeVirt does when another write of the VM came first: with a 422 that has no causes.
func losingRaces(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
	if action := path.Base(r.URL.Path); action != "addvolume" && action != "removevolume" {
		return false
	}
	refuse(w, http.StatusUnprocessableEntity, metav1.StatusReasonInvalid)
	return true
}

// losingReplies lets a write through, and ends the connection instead of answering.
func losingReplies(_ http.ResponseWriter, r *http.Request, server http.Handler) bool {
	// Leases are renewed all the time, and would take every other write down with them.
	if r.Method == http.MethodGet || strings.Contains(r.URL.Path, "/leases") {
		return false
	}
	server.ServeHTTP(httptest.NewRecorder(), r)
	hangUp(r)
	return true
}

// expiringWatches makes each watcher list again, once.
func expiringWatches() mischief {
	var expired sync.Map
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		query := r.URL.Query()
		if !query.Has("watch") || query.Get("resourceVersion") == "" {
			return false
		}
		if _, before := expired.LoadOrStore(r.Header.Get("Authorization")+r.UserAgent()+r.URL.Path, true); before {
			return false
		}
		refuse(w, http.StatusGone, metav1.StatusReasonExpired)
		return true
	}
}
