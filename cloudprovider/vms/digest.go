package vms

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Digest stands for the part of a machine's spec that takes effect only when its VM is made. Machines store it, so it goes by
// the JSON and not by KubeVirt's types, which change with Berth's releases.
func Digest(spec *infrav1.KubevirtMachineSpec) string {
	text, _ := json.Marshal(infrav1.KubevirtMachineSpec{ // It came as JSON.
		VirtualMachineTemplate: spec.VirtualMachineTemplate, Placement: spec.Placement, CloudInit: spec.CloudInit,
		Network: infrav1.NetworkPolicy{Static: spec.Network.Static},
	})
	var tree any
	_ = json.Unmarshal(text, &tree)
	dropNulls(tree)
	text, _ = json.Marshal(tree)
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// dropNulls does what some tools do when they copy an object.
func dropNulls(tree any) {
	switch tree := tree.(type) {
	case map[string]any:
		maps.DeleteFunc(tree, func(_ string, value any) bool { dropNulls(value); return value == nil })
	case []any:
		for _, item := range tree {
			dropNulls(item)
		}
	}
}
