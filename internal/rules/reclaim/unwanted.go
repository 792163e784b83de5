package reclaim

import (
	"time"

	"github.com/capi-berth/berth/internal/record"
)

// NewFor is how long the sidecars get to give the tenant its object for a new volume or snapshot.
const NewFor = 10 * time.Minute

// Retained is true if what no tenant has was kept on purpose. Otherwise it is an orphan.
func Retained(t record.Tenancy) bool {
	return t.Policy == retain || t.Kept == record.KeptByBridge || t.Kept == record.KeptAsSource
}
