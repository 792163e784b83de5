package loop

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Timers measures waits shorter than the whole seconds that API timestamps can hold.
type Timers struct {
	started sync.Map
}

// Left returns how much of a wait remains. The first call for an object starts it.
func (t *Timers) Left(uid types.UID, wait time.Duration) time.Duration {
	start, _ := t.started.LoadOrStore(uid, time.Now())
	return max(0, wait-time.Since(start.(time.Time)))
}

// Forget drops an object's wait.
func (t *Timers) Forget(uid types.UID) { t.started.Delete(uid) }
