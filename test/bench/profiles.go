package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// profile keeps a CPU profile of the time to come.
func (b *bench) profile(ctx context.Context, w *world, name string, length time.Duration) {
	go func() {
		w.must(b.keepProfile(ctx, w, name+"-cpu", fmt.Sprint("profile?seconds=", int(length.Seconds()))))
	}()
}

func (b *bench) keepProfile(ctx context.Context, w *world, name, which string) error {
	if b.profiles == "" {
		return nil
	}
	profile, err := w.provider.scrape(ctx, "/debug/pprof/"+which)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.profiles, name+".pprof"), profile, 0o600)
}
