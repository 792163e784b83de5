// Package site works out where an object's infra objects are. A site is a credential, the infra cluster that it reaches, and
// a namespace there. Controllers and commands all resolve it here, so they cannot disagree.
package site

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
)

// Site is the way from one object to its infra namespace.
type Site struct {
	infracluster.Target
	// Object is whose site it is. Its annotations hold the pin.
	Object metav1.Object
	// Cluster is set if the credential is the Cluster's. Its pin then holds for an object that has none yet.
	Cluster *clusterv1.Cluster
}

// Connect returns access to the site, unless the credential now leads somewhere else than the pin says.
func (s Site) Connect(ctx context.Context, session *infracluster.Session) (*infracluster.Access, error) {
	infra, err := session.Connect(ctx, s.Target)
	if err == nil {
		err = s.Verify(ctx, infra)
	}
	if err != nil {
		return nil, err
	}
	return infra, nil
}

// ConnectFor is Connect for a reconcile of user that needs no other site.
func (s Site) ConnectFor(ctx context.Context, connector *infracluster.Connector, user types.NamespacedName) (*infracluster.Access, error) {
	session := connector.Begin(user)
	defer session.End()
	return s.Connect(ctx, session)
}

// Credential names the site's Secret, or is empty for the management cluster.
func (s Site) Credential() string {
	if s.SecretRef == nil {
		return ""
	}
	return infracluster.SecretName(s.Object.GetNamespace(), s.SecretRef).String()
}

func (p Parents) site(obj metav1.Object, credential *corev1.ObjectReference, namespace string) Site {
	s := Site{Object: obj, Target: infracluster.Target{SecretRef: credential, Namespace: namespace, Leaving: obj.GetDeletionTimestamp() != nil}}
	if clusters, err := p.credential(); err == nil && ptr.Equal(clusters, credential) {
		s.Cluster = p.Cluster
	}
	return s
}

// inheriting waits until the parents are there to say which credential an object without its own uses.
func (p Parents) inheriting(obj metav1.Object, own *corev1.ObjectReference, namespace string) (Site, error) {
	if own != nil {
		return p.site(obj, own, namespace), nil
	}
	clusters, err := p.credential()
	return p.site(obj, clusters, namespace), err
}

func pinnedNamespace(obj metav1.Object) string {
	return obj.GetAnnotations()[infrav1.InfraNamespaceAnnotation]
}

// Default returns where the cluster's objects go unless they say otherwise.
func (p Parents) Default(namespace string) Site {
	s, _ := p.inheriting(&metav1.ObjectMeta{Namespace: namespace}, nil, "")
	return s
}

// OfService returns the site of the control plane Service. The parents must have a KubevirtCluster.
func (p Parents) OfService() Site {
	spec := &p.InfraCluster.Spec
	return p.site(p.InfraCluster, spec.InfraClusterSecretRef, cmp.Or(pinnedNamespace(p.InfraCluster), spec.ControlPlaneServiceTemplate.ObjectMeta.Namespace))
}

// OfTemplate returns the site that the template's machines would have.
func (p Parents) OfTemplate(template *infrav1.KubevirtMachineTemplate) (Site, error) {
	spec := &template.Spec.Template.Spec
	return p.inheriting(template, spec.InfraClusterSecretRef, spec.VirtualMachineTemplate.ObjectMeta.Namespace)
}

// OfMachine returns the ways to a machine's VM, best first. A machine that has its cluster's credential follows a change of
// that, but keeps the old one for as long as only that works. With an error there is still one, which serves a deletion.
func (p Parents) OfMachine(machine *infrav1.KubevirtMachine) ([]Site, error) {
	own, namespace := machine.Spec.InfraClusterSecretRef, vmNamespace(machine)
	last := p.site(machine, own, namespace)
	clusters, err := p.inheriting(machine, nil, namespace)
	follows := err == nil && machine.Annotations[infrav1.InheritedCredentialAnnotation] == last.Credential()
	switch {
	case own != nil && !follows:
		return []Site{last}, nil
	case err != nil, last.Cluster != nil, own == nil && !last.Leaving:
		return []Site{clusters}, err
	}
	return []Site{clusters, last}, nil
}

// OfVM returns the site at which a machine's VM was last seen, from the machine alone. It is false until it has been.
func OfVM(machine *infrav1.KubevirtMachine) (Site, bool) {
	return Parents{}.site(machine, machine.Spec.InfraClusterSecretRef, pinnedNamespace(machine)), pinnedNamespace(machine) != ""
}

func vmNamespace(machine *infrav1.KubevirtMachine) string {
	return cmp.Or(pinnedNamespace(machine), machine.Spec.VirtualMachineTemplate.ObjectMeta.Namespace)
}

// OfBridge returns the site of a bridge, which is by default that of the cluster's machines. Workers go first, as they use
// the volumes.
func (p Parents) OfBridge(bridge *infrav1.StorageBridge, machines []infrav1.KubevirtMachine) (Site, error) {
	var workers, others []string
	for i := range machines {
		if _, controlPlane := machines[i].Labels[clusterv1.MachineControlPlaneLabel]; controlPlane {
			others = append(others, vmNamespace(&machines[i]))
		} else {
			workers = append(workers, vmNamespace(&machines[i]))
		}
	}
	if len(workers) == 0 {
		workers = slices.Concat(others, []string{""})
	}
	return p.inheriting(bridge, bridge.Spec.InfraClusterSecretRef, cmp.Or(bridge.Spec.InfraNamespace, pinnedNamespace(bridge), slices.Max(workers)))
}

// OfVolumes returns where a bridge's volumes are, from the bridge alone. It is false until the bridge is pinned there,
// which happens before its driver first runs. The spec goes first, so that a credential can be replaced during a deletion.
func OfVolumes(bridge *infrav1.StorageBridge) (Site, bool) {
	credential, recorded := bridge.Annotations[infrav1.CredentialAnnotation]
	s := Parents{}.site(bridge, cmp.Or(bridge.Spec.InfraClusterSecretRef, named(credential)), pinnedNamespace(bridge))
	// The driver never runs with another namespace's credential, so annotations that say otherwise are forged.
	return s, !s.Borrowed() && recorded && s.Namespace != "" && bridge.Annotations[infrav1.ClusterID] != "" && isPinned(bridge)
}

// OfAccount returns the site of the account that a bridge made for its CSI controller. That may be in a namespace that the
// bridge has since left, but not in another infra cluster.
func (p Parents) OfAccount(bridge *infrav1.StorageBridge, account *record.Account) Site {
	pin := &metav1.ObjectMeta{Namespace: bridge.Namespace, Name: bridge.Name}
	if isPinned(bridge) {
		pin.Annotations = map[string]string{infrav1.InfraAnnotation: bridge.Annotations[infrav1.InfraAnnotation]}
	}
	return p.site(pin, named(account.Credential), account.Namespace)
}

// Borrowed is true if the credential is in another namespace than the object.
func (s Site) Borrowed() bool {
	return s.SecretRef != nil && s.SecretRef.Namespace != "" && s.SecretRef.Namespace != s.Object.GetNamespace()
}

func named(secret string) *corev1.ObjectReference {
	if secret == "" {
		return nil
	}
	return &corev1.ObjectReference{Name: secret}
}
