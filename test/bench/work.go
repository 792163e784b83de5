package main

import (
	"errors"
	"time"
)

// work is processor time. On few cores it explains the elapsed time, and tells whose a difference is.
type work struct{ provider, servers time.Duration }

func (w *world) work() (work, error) {
	provider, providerErr := w.provider.ProcessorTime()
	management, managementErr := w.management.ProcessorTime()
	tenant, tenantErr := w.tenant.ProcessorTime()
	return work{provider, management + tenant}, errors.Join(providerErr, managementErr, tenantErr)
}

func (w *world) workSince(before work) (work, error) {
	now, err := w.work()
	return work{now.provider - before.provider, now.servers - before.servers}, err
}
