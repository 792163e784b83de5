package controller

import (
	"bytes"
	"fmt"
	"os"
	"sync"

	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Config is the policy that the controller follows without a restart. It is a JSON or YAML file, read anew for every
// new volume and snapshot. The file is a ConfigMap of the management cluster, mounted as a folder and never by subPath:
// so the tenant cannot write it, and the controller needs no credential for the management cluster.
type Config struct {
	// PropagatedOnly admits only Classes and SnapshotClasses. Otherwise the tenant may name any class that Include and Exclude admit.
	PropagatedOnly bool `json:"propagatedOnly,omitempty"`
	// Include, Exclude and Limits are those of the StorageBridge's spec.
	Include []infrav1.ClassPattern `json:"include,omitempty"`
	Exclude []infrav1.ClassPattern `json:"exclude,omitempty"`
	Limits  infrav1.StorageAmounts `json:"limits,omitzero"`
	// SharedFilesystems is that of the StorageBridge's spec.
	SharedFilesystems *infrav1.SharedFilesystems `json:"sharedFilesystems,omitempty"`
	// Classes are the propagated classes, as in the StorageBridge's status. Their reach stands in where the controller may
	// not read the infra cluster's classes.
	Classes []infrav1.PropagatedClass `json:"classes,omitempty"`
	// Overrides are those of the StorageBridge's spec.
	Overrides []infrav1.ClassOverride `json:"overrides,omitempty"`
	// DefaultClass is the infra class of a volume that names none, if the infra cluster has no default or does not tell.
	DefaultClass string `json:"defaultClass,omitempty"`
	// SnapshotClasses are the propagated snapshot classes. The first that fits serves a snapshot that names none.
	SnapshotClasses []SnapshotClass `json:"snapshotClasses,omitempty"`
	// ZoneKeys and RegionKeys are the operator's extra topology keys.
	ZoneKeys   []string `json:"zoneKeys,omitempty"`
	RegionKeys []string `json:"regionKeys,omitempty"`
}

// SnapshotClass is a VolumeSnapshotClass of the infra cluster.
type SnapshotClass struct {
	InfraClass string `json:"infraClass"`
	// StorageClasses are the infra classes whose volumes it can take snapshots of.
	StorageClasses []string `json:"storageClasses,omitempty"`
}

// SnapshotClassParameter names the infra class in a tenant's VolumeSnapshotClass, as it did for kubevirt-csi.
const SnapshotClassParameter = "infraSnapshotClassName"

// configFile reads the file on every call, and parses it only when it has changed.
type configFile struct {
	path string

	mu     sync.Mutex
	text   []byte
	parsed *Config
}

// read refuses an empty file, which would lift enforcement. It lets unknown fields pass, because during an upgrade a newer
// manager writes the file for an older controller. Callers share the result's slices.
func (f *configFile) read() (Config, error) {
	text, err := os.ReadFile(f.path)
	if err != nil {
		return Config{}, fmt.Errorf("reading the bridge's configuration: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.parsed != nil && bytes.Equal(text, f.text) {
		return *f.parsed, nil
	}
	var config *Config
	if err := yaml.Unmarshal(text, &config); err != nil {
		return Config{}, fmt.Errorf("the bridge's configuration %s is not valid: %w", f.path, err)
	}
	if config == nil {
		return Config{}, fmt.Errorf("the bridge's configuration %s is empty; write {} for the defaults", f.path)
	}
	f.text, f.parsed = text, config
	return *config, nil
}
