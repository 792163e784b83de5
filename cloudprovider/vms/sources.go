package vms

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// ownerDepth reaches from a claim that CDI works on, over its target and that one's DataVolume, to a VM.
const ownerDepth = 4

// requireOwnSources refuses a VM that would get another cluster's data. It asks the API server, as most VMs use nothing but
// the disks that they make.
func requireOwnSources(ctx context.Context, infra *infracluster.Access, owner Owner, vm *kubevirtv1.VirtualMachine) error {
	// The list grows by what its pointers lead to.
	for refs, i := referencesOf(vm), 0; i < len(refs); i++ {
		ref := refs[i]
		if ref == (reference{kind: secretKind, name: owner.secretName()}) {
			continue
		}
		ref.namespace = cmp.Or(ref.namespace, vm.Namespace)
		foreign, err := isForeign(ctx, infra, owner, ref, ownerDepth)
		if ref.isPointer() {
			err = refs.addTarget(ctx, infra.Client(), ref)
		}
		subject := fmt.Sprintf("%s %s/%s", ref.kind, ref.namespace, ref.name)
		switch {
		case foreign:
			return problem.Unwatched(infrav1.ReasonForeignSource, "the VM template uses %s, which belongs to another cluster or to Berth; use a copy that is nobody's", subject)
		case err == nil:
		case apierrors.IsNotFound(err):
			// Under a name that is free now, another cluster's next machine could be waited for.
			if infra.Borrowed {
				return problem.Unwatched(infrav1.ReasonForeignSource, "the VM template uses %s, which does not exist or leads nowhere; with another namespace's credential it must be there", subject)
			}
		case !apierrors.IsForbidden(err):
			return fmt.Errorf("reading %s: %w", subject, err)
		// CDI allows a clone from another namespace only if an admin has, and a team can do by hand what its own credential can.
		// A pointer in another namespace may lead back into this one.
		case infra.Borrowed && (ref.namespace == vm.Namespace || ref.isPointer()):
			return problem.Unwatched(infrav1.ReasonForeignSource, "the VM template uses %s, and the shared credential may not read whose that is; let it get that kind", subject)
		}
	}
	return nil
}

// isForeign goes by an object's labels and records, and else by what controls it.
func isForeign(ctx context.Context, infra *infracluster.Access, owner Owner, ref reference, depth int) (bool, error) {
	var candidates []client.Object
	switch ref.kind {
	case accountKind:
		return strings.HasPrefix(ref.name, "berth-") || infra.Borrowed && ref.name != "default", nil
	case claimKind, "DataVolume":
		candidates = append(candidates, &cdiv1.DataVolume{}, &corev1.PersistentVolumeClaim{}) // The claim's labels go stale.
	case snapshotKind:
		candidates = append(candidates, &snapshotv1.VolumeSnapshot{})
	case secretKind:
		candidates = append(candidates, &corev1.Secret{})
	case kubevirtv1.VirtualMachineGroupVersionKind.Kind:
		candidates = append(candidates, &kubevirtv1.VirtualMachine{})
	}
	var err error
	for _, obj := range candidates {
		if err = infra.Client().Get(ctx, client.ObjectKey{Namespace: ref.namespace, Name: ref.name}, obj); err != nil {
			if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && !infra.Borrowed {
				continue
			}
			return false, err
		}
		foreign, known := owner.whose(obj, infra.Borrowed)
		if controller := metav1.GetControllerOf(obj); !known && controller != nil && depth > 0 {
			foreign, err = isForeign(ctx, infra, owner, reference{controller.Kind, ref.namespace, controller.Name}, depth-1)
		}
		return foreign, client.IgnoreNotFound(err)
	}
	return false, err
}

// tenantsName matches what a tenant's CSI sidecars call a volume or a snapshot, whichever driver made it.
var tenantsName = regexp.MustCompile(`^(pvc|snapshot)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// whose tells whose an object is, if it says so itself. Two namespaces can have a cluster of one name, so with a borrowed
// credential a name alone proves nothing.
func (o Owner) whose(obj client.Object, borrowed bool) (foreign, known bool) {
	has := obj.GetLabels()
	differs := func(key, ours string) bool { return has[key] != "" && has[key] != ours }
	tenancy, err := record.ReadTenancy(obj)
	secret, isSecret := obj.(*corev1.Secret)
	switch {
	case err != nil, has[infrav1.BridgeLabel] != "", isSecret && secret.Type == corev1.SecretTypeServiceAccountToken && borrowed,
		differs(infrav1.ClusterID, o.ClusterID), differs(infrav1.MachineNamespaceLabel, o.Namespace), differs(clusterv1.ClusterNameLabel, o.ClusterName):
		return true, true
	case tenancy != nil:
		return tenancy.Cluster.Namespace != o.Namespace || tenancy.Cluster.ID != o.ClusterID, true
	case has[infrav1.ClusterID] != "", has[infrav1.MachineNamespaceLabel] != "":
		return false, true
	case has[clusterv1.ClusterNameLabel] != "", isSecret && secret.Type == clusterv1.ClusterSecretType, tenantsName.MatchString(obj.GetName()):
		return borrowed, true
	}
	return false, false
}

// CheckSources says whether a new VM may use what a machine's template refers to, which CAPK never asked.
func CheckSources(ctx context.Context, infra *infracluster.Access, machine *infrav1.KubevirtMachine) error {
	spec, err := machine.Spec.VirtualMachineTemplate.Decode()
	if err != nil {
		return err
	}
	vm := &kubevirtv1.VirtualMachine{Spec: *spec}
	vm.Namespace = infra.Namespace()
	return requireOwnSources(ctx, infra, OwnerOf(machine), vm)
}
