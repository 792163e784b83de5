package claimmeta

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Keys lists label and annotation keys. "example.com/*" stands for every key of exactly that domain.
type Keys []string

// Has reports whether a key is listed.
func (k Keys) Has(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	return slices.Contains(k, key) || qualified && slices.Contains(k, domain+"/*")
}

// Validate refuses an entry that no key could match.
func (k Keys) Validate() error {
	for _, entry := range k {
		key := entry
		if domain, whole := strings.CutSuffix(entry, "/*"); whole {
			key = domain + "/any"
		}
		if causes := validation.IsQualifiedName(key); len(causes) > 0 {
			return fmt.Errorf("%q is neither a key nor a domain followed by /*: %s", entry, causes[0])
		}
	}
	return nil
}

const (
	ocmKeys   = "apps.open-cluster-management.io/*"
	managedBy = "app.kubernetes.io/managed-by"
)

var (
	// local keys are true of a claim only in the cluster where they were set.
	local = Keys{
		"pv.kubernetes.io/*", "volume.kubernetes.io/*", "volume.beta.kubernetes.io/*", "volume.alpha.kubernetes.io/*",
		corev1.LastAppliedConfigAnnotation, "berth.cluster.x-k8s.io/*",
		// With this, removing the application would leave the restored claim, and its volume, behind.
		"apps.open-cluster-management.io/do-not-delete",
	}
	// ownership keys tie a claim to the application that declares it under its name.
	ownership = Keys{
		ocmKeys,
		"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/installation-id", "argocd.argoproj.io/instance", "app.kubernetes.io/instance",
		"kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace",
		"meta.helm.sh/*",
	}
	// protection keys keep a tool from pruning a claim.
	protection = Keys{
		"argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/prune", "kustomize.toolkit.fluxcd.io/ssa", "helm.sh/resource-policy",
	}
)

func marksOwner(key, value string) bool {
	return ownership.Has(key) || key == managedBy && value == "Helm"
}
