package storagebridge

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider"
	"github.com/capi-berth/berth/internal/classes"
	"github.com/capi-berth/berth/internal/problem"
)

// lookup is what one pass learnt of the infra cluster's storage.
type lookup struct {
	classes.Infra
	// err says why the rest cannot be believed.
	err error
	// gap says why StorageProfiles or hosts are missing. Most classes can be judged without.
	gap error
}

func (p *pass) lookUp(ctx context.Context) lookup {
	found := lookup{Infra: classes.Infra{Keys: p.Keys}}
	infra, err := p.connectInfra(ctx)
	if err == nil {
		err = found.read(ctx, infra)
	}
	if found.err = err; err != nil {
		_ = p.report.Fail(infrav1.InfraReachableCondition, err)
	} else {
		p.report.True(infrav1.InfraReachableCondition, infrav1.ReasonConnected, "")
	}
	return found
}

func (l *lookup) read(ctx context.Context, infra *cloudprovider.Infra) error {
	storageClasses, err := infra.StorageClasses().List(ctx, labels.Everything())
	if err != nil {
		return err
	}
	profiles, profilesErr := infra.StorageProfiles().List(ctx, labels.Everything())
	hosts, hostsErr := infra.Hosts().List(ctx, labels.Everything())
	for _, err := range []error{profilesErr, hostsErr} {
		if err != nil && !cloudprovider.IsUnreadable(err) {
			return err
		}
	}
	l.gap = errors.Join(profilesErr, hostsErr)
	for _, class := range storageClasses {
		l.Classes = append(l.Classes, *class)
	}
	for _, profile := range profiles {
		l.Profiles = append(l.Profiles, *profile)
	}
	for _, host := range hosts {
		l.Hosts = append(l.Hosts, host.Labels)
	}
	return nil
}

func (p *pass) connectInfra(ctx context.Context) (*cloudprovider.Infra, error) {
	secretRef, err := p.clusterCredential(ctx)
	if err != nil {
		return nil, err
	}
	return p.session.Connect(ctx, cloudprovider.Target{SecretRef: secretRef})
}

// clusterCredential returns the credential of the KubevirtCluster, which is nil for the management cluster.
func (p *pass) clusterCredential(ctx context.Context) (*corev1.ObjectReference, error) {
	ref := p.cluster.Spec.InfrastructureRef
	if !ref.IsDefined() && p.cluster.Spec.Topology.IsDefined() {
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for Cluster %s to get its infrastructureRef", p.cluster.Name)
	}
	if ref.Kind != infrav1.ClusterKind {
		return nil, nil
	}
	infraCluster := &infrav1.KubevirtCluster{}
	err := p.client.Get(ctx, client.ObjectKey{Namespace: p.cluster.Namespace, Name: ref.Name}, infraCluster)
	if apierrors.IsNotFound(err) {
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for KubevirtCluster %s to exist", ref.Name)
	}
	return infraCluster.Spec.InfraClusterSecretRef, err
}
