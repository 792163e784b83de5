// Package config embeds those manifests that the binary itself needs.
package config

import "embed"

// CRDs has a file crd/GROUP_PLURAL.yaml for each kind.
//
//go:embed crd/*.yaml
var CRDs embed.FS

// InfraRole is the ClusterRole with all that the manager does in an infra cluster.
//
//go:embed rbac/local-infra-role.yaml
var InfraRole []byte

// NamespaceGuard holds the admission policies that keep a namespace from being deleted with volumes that are to be kept.
//
//go:embed guard/namespace-guard.yaml
var NamespaceGuard []byte
