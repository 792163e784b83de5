package driver

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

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
