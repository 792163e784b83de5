// Package heap paces the garbage collector of a program that holds caches and mostly waits.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Pace says when to collect: once the heap has grown by Percent, and is at least Floor bytes. A low Percent keeps a large heap
// near what it holds, and the Floor spares a small one from being collected all the time.
type Pace struct {
	Percent int
	Floor   uint64
}

// Keep follows the pace from now on, unless the operator has set GOGC.
func (p Pace) Keep() {
	if os.Getenv("GOGC") == "" {
		p.adjust()
	}
}

// adjust runs again after the next collection, as the runtime knows only a percentage.
func (p Pace) adjust() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(p.percent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), Pace.adjust, p)
}

func (p Pace) percent(live uint64) int {
	// The runtime's own least goal is 4 MiB for each 100%, which would overshoot the floor of a still smaller heap.
	const least = 4 << 20
	return max(p.Percent, int(100*p.Floor/max(live, least))-100)
}
