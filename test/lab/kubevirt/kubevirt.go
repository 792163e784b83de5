// Package kubevirt says what the lab and its specs need of KubeVirt beyond its API. Package sim is a model that runs
// anywhere, and package real runs KubeVirt's and CDI's own programs.
package kubevirt

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// SmallGuestImage is a container disk that boots within 128Mi, and lets disks come and go. The simulator reads no image.
const SmallGuestImage = "lab.invalid/small-guest:lab"

// Platform is KubeVirt and CDI in one infra cluster, with its hosts and storage backends.
type Platform interface {
	// SetFeatureGates replaces KubeVirt's feature gates, as an operator would.
	SetFeatureGates(ctx context.Context, gates ...string) error
	// ResetFeatureGates undoes SetFeatureGates.
	ResetFeatureGates(ctx context.Context) error

	// VolumeFile returns the sparse file that holds the disk of a bound claim.
	VolumeFile(ctx context.Context, claim client.ObjectKey) (string, error)
	// FailProvisioning makes new volumes of a class fail with the message, until the returned function is called.
	FailProvisioning(class, message string) (mend func())

	// HoldMigration keeps a VM's migrations Running, until the returned function is called.
	HoldMigration(vm client.ObjectKey) (release func())
	// Crash kills a VM's launcher, so that its VMI fails.
	Crash(ctx context.Context, vm client.ObjectKey) error

	// CutOffHost takes a host's network away, except to its storage. Its guests go on writing.
	CutOffHost(ctx context.Context, host string) error
	// PowerOffHost ends the guests of a host, which stays cut off.
	PowerOffHost(ctx context.Context, host string) error
	// ReconnectHost undoes CutOffHost.
	ReconnectHost(ctx context.Context, host string) error

	// Stop ends the platform and removes the volumes' contents.
	Stop() error
}
