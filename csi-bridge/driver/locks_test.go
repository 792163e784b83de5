package driver

import (
	"context"
	"runtime"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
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
	g.Expect(locks.held).To(BeEmpty())
}

func TestLockGivesUpWithItsContextOnlyForAHeldKey(t *testing.T) {
	g := NewWithT(t)
	var locks Locks
	g.Expect(locks.Lock(t.Context(), "held")).Error().NotTo(HaveOccurred())
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	_, err := locks.Lock(ended, "held")
	g.Expect(status.Code(err)).To(Equal(codes.Aborted))
	g.Expect(locks.Lock(ended, "free")).Error().NotTo(HaveOccurred())
}
