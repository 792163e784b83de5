package infracluster

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// Admits refuses a reference to a credential that no grant could open to the namespace.
func (p Policy) Admits(namespace string, secret types.NamespacedName) error {
	if secret.Name == "" {
		return problem.Stalled(infrav1.ReasonCredentialInvalid, "infraClusterSecretRef has no name")
	}
	if secret.Namespace != namespace && len(p.CredentialNamespaces) > 0 && !slices.Contains(p.CredentialNamespaces, secret.Namespace) {
		return problem.Stalled(infrav1.ReasonCredentialRefused,
			"Secret %s is outside namespace %s; move it there, or add %s to the manager's --credential-namespaces, and %[2]s to its annotation %[4]s",
			secret, namespace, secret.Namespace, infrav1.SharedWithAnnotation)
	}
	return nil
}

// Grants reports whether the objects of a namespace may use a credential.
func Grants(secret *corev1.Secret, namespace string) bool {
	return secret.Namespace == namespace || lists(secret.Annotations[infrav1.SharedWithAnnotation], namespace)
}

// UsedBy reports whether a namespace had a grant, and still has objects that depend on the credential.
func UsedBy(secret *corev1.Secret, namespace string) bool {
	return lists(secret.Annotations[infrav1.UsedByAnnotation], namespace)
}

func lists(patterns, namespace string) bool {
	return slices.ContainsFunc(strings.Split(patterns, ","), func(pattern string) bool {
		matches, _ := path.Match(strings.TrimSpace(pattern), namespace) // A malformed pattern grants nothing.
		return matches
	})
}

// notGranted does not tell whether the Secret exists, which is none of the namespace's business.
func notGranted(secret types.NamespacedName, namespace string) error {
	return problem.Stalled(infrav1.ReasonCredentialRefused,
		"Secret %s does not exist or is not shared with namespace %s; its owner must list %[2]s in its annotation %s", secret, namespace, infrav1.SharedWithAnnotation)
}
