package controllers

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

// informers are those of the manager's cache that it cannot work without.
type informers struct {
	mu     sync.Mutex
	synced map[string]toolscache.InformerSynced
}

// add is the cache's NewInformer. It leaves out control planes, whose kinds a team chooses.
func (i *informers) add(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	informer := toolscache.NewSharedIndexInformer(source, kind, resync, indexers)
	if _, chosenByTeam := kind.(runtime.Unstructured); !chosenByTeam {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.synced[fmt.Sprintf("%T", kind)] = informer.HasSynced
	}
	return informer
}

// check fails while a kind has not been listed.
func (i *informers) check(*http.Request) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	for kind, synced := range i.synced {
		if !synced() {
			return fmt.Errorf("the cache has yet to list %s", kind)
		}
	}
	return nil
}
