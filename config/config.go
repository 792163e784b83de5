// Package config embeds those of the generated manifests that the binary itself needs.
package config

import _ "embed" // For go:embed.

// InfraRole is the ClusterRole with all that the manager does in an infra cluster.
//
//go:embed rbac/local-infra-role.yaml
var InfraRole []byte
