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

// workOf returns the processor time that passes while do runs.
func (w *world) workOf(do func() error) (work, error) {
	before, err := w.work()
	if err == nil {
		err = do()
	}
	after, afterErr := w.work()
	return work{after.provider - before.provider, after.servers - before.servers}, errors.Join(err, afterErr)
}
