package machine

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/internal/infracluster"
)

// connect calls use with the first of the machine's credentials that leads to its infra cluster, and returns that one.
func (p *pass) connect(ctx context.Context, use func() error) (_ *corev1.ObjectReference, first error) {
	session := p.connector.Begin(client.ObjectKeyFromObject(p.machine))
	defer session.End()
	for _, secretRef := range p.credentials(ctx) {
		var err error
		p.infra, err = session.Connect(ctx, infracluster.Target{
			SecretRef: secretRef,
			Namespace: cmp.Or(p.machine.Annotations[infrav1.InfraNamespaceAnnotation], p.machine.Spec.VirtualMachineTemplate.ObjectMeta.Namespace),
			Leaving:   !p.machine.DeletionTimestamp.IsZero(),
		})
		if err == nil {
			err = identity.Pin(ctx, p.client, p.infra, p.machine, p.clusterSharing(ctx, secretRef))
		}
		if err == nil {
			err = use()
		}
		if !infracluster.IsUnavailable(err) {
			return secretRef, err
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// credentials returns the ways to the machine's VM, best first. Nil is the management cluster. A machine that has its
// cluster's credential follows a change of that, but keeps the old one for as long as only that works.
func (p *pass) credentials(ctx context.Context) []*corev1.ObjectReference {
	own := p.machine.Spec.InfraClusterSecretRef
	clusters, err := controllers.Credential(ctx, p.client, nil, p.cluster)
	switch {
	case err != nil, own != nil && p.machine.Annotations[infrav1.InheritedCredentialAnnotation] != p.secretName(own):
		return []*corev1.ObjectReference{own}
	case ptr.Equal(own, clusters), own == nil && p.machine.DeletionTimestamp.IsZero():
		return []*corev1.ObjectReference{clusters}
	}
	return []*corev1.ObjectReference{clusters, own}
}

// keepCredential notes a credential that works, since a deletion may come after the cluster's objects have gone.
func (p *pass) keepCredential(ctx context.Context, secretRef *corev1.ObjectReference) {
	p.machine.Spec.InfraClusterSecretRef = secretRef
	if secretRef == nil {
		delete(p.machine.Annotations, infrav1.InheritedCredentialAnnotation)
	} else if p.clusterSharing(ctx, secretRef) != nil {
		p.machine.Annotations[infrav1.InheritedCredentialAnnotation] = p.secretName(secretRef)
	}
}

func (p *pass) secretName(ref *corev1.ObjectReference) string {
	return infracluster.SecretName(p.machine.Namespace, ref).String()
}

// clusterSharing returns the Cluster if the credential is the cluster's own. A machine may have another infra cluster.
func (p *pass) clusterSharing(ctx context.Context, secretRef *corev1.ObjectReference) *clusterv1.Cluster {
	clusters, err := controllers.Credential(ctx, p.client, nil, p.cluster)
	if err != nil || !ptr.Equal(clusters, secretRef) {
		return nil
	}
	return p.cluster
}
