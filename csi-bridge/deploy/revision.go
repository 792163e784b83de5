package deploy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/version"
)

// Revision stands for all that a manager gives every driver's pods. The version covers what only some bridges' pods show.
func Revision(defaultImage string, sidecars Sidecars) string {
	plain := Driver{Bridge: &infrav1.StorageBridge{}, DefaultImage: defaultImage, Sidecars: sidecars}
	return digest(version.String(), plain.Deployment(Wiring{}).Spec, plain.daemonSet().Spec)
}

// RevisionOf returns the revision that a Deployment or DaemonSet was last given, or "".
func RevisionOf(workload metav1.Object) string {
	return workload.GetAnnotations()[infrav1.RevisionAnnotation]
}

// Settings is a digest of all that a bridge gives its driver's pods. It is stored, and must be the same in every release:
// otherwise an upgrade would pass for an edit of every bridge, and roll them all at once.
func (d Driver) Settings(wiring Wiring) string {
	spec, credential := d.Bridge.Spec, corev1.ObjectReference{}
	if spec.InfraClusterSecretRef != nil {
		credential = *spec.InfraClusterSecretRef
	}
	return digest(spec.Driver, spec.Takeover, credential.Name, d.ClusterID, wiring.InfraNamespace, wiring.TenantKubeconfig, wiring.InfraKubeconfig)
}

func digest(parts ...any) string {
	text, err := json.Marshal(parts)
	if err != nil {
		panic(err) // They are plain data, which always encodes.
	}
	return fmt.Sprintf("%.5x", sha256.Sum256(text))
}
