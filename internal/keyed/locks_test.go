package keyed

import (
	"runtime"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
)

func TestLockAdmitsOneHolderAtATimeAndForgetsFreeKeys(t *testing.T) {
	var locks Locks
	var workers sync.WaitGroup
	count := 0
	for range 100 {
		workers.Go(func() {
			unlock, err := locks.Lock(t.Context(), "volume")
			if err != nil {
				t.Error(err)
				return
			}
			defer unlock()
			before := count
			runtime.Gosched()
			count = before + 1
		})
	}
	workers.Wait()
	g := NewWithT(t)
	g.Expect(count).To(Equal(100))
	_, kept := locks.held.Load("volume")
	g.Expect(kept).To(BeFalse())
}
