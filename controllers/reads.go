package controllers

import (
	"context"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// Reads remembers what each reconcile has asked the manager's cache for by name, found or not. It is for objects that do not
// say who uses them, so that a change wakes their readers and not the whole namespace.
type Reads struct {
	mu      sync.Mutex
	readers map[read]sets.Set[ctrl.Request]
	reads   map[ctrl.Request][]read
}

type read struct {
	kind reflect.Type
	name client.ObjectKey
}

// NewReads returns the memory of one controller.
func NewReads() *Reads {
	return &Reads{readers: map[read]sets.Set[ctrl.Request]{}, reads: map[ctrl.Request][]read{}}
}

// Begin forgets a request's last reads, and returns the reader for its next.
func (r *Reads) Begin(req ctrl.Request, cache client.Reader) client.Reader {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, last := range r.reads[req] {
		if r.readers[last].Delete(req).Len() == 0 {
			delete(r.readers, last)
		}
	}
	delete(r.reads, req)
	return notingReader{cache, r, req}
}

// Wake queues those who have read the object of an event.
func (r *Reads) Wake() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []ctrl.Request {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.readers[read{reflect.TypeOf(obj), client.ObjectKeyFromObject(obj)}].UnsortedList()
	})
}

func (r *Reads) note(req ctrl.Request, next read) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.readers[next] == nil {
		r.readers[next] = sets.New[ctrl.Request]()
	}
	r.readers[next].Insert(req)
	r.reads[req] = append(r.reads[req], next)
}

type notingReader struct {
	client.Reader
	reads *Reads
	req   ctrl.Request
}

// Get takes the note first, so that no change falls between the two.
func (n notingReader) Get(ctx context.Context, name client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	n.reads.note(n.req, read{reflect.TypeOf(obj), name})
	return n.Reader.Get(ctx, name, obj, options...)
}
