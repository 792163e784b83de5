package controlplane

import (
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/capi-berth/berth/internal/scheme"
)

// InProcess returns the options of a manager for the lab's own controllers, of which one process runs several.
func InProcess() manager.Options {
	return manager.Options{
		Scheme:  scheme.Scheme,
		Metrics: server.Options{BindAddress: "0"},
		// Before controller-runtime v0.25, the priority queue can deadlock as it shuts down.
		Controller: config.Controller{SkipNameValidation: new(true), UsePriorityQueue: new(false)},
	}
}
