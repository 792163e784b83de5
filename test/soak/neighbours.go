package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// The neighbours share the management cluster and the infra namespace with the two tenants, and must not harm them.
const hostileNamespace = "soak-hostile"

var neighbourly = []step{
	{"delete a team's namespace", 1, (*Soak).addTeam},
	{"apply a copy of a Cluster", 1, (*Soak).copyCluster},
	{"be hostile", 2, (*Soak).beHostile},
}

// visitor is a cluster that is deleted as soon as it has had its chance, and must then leave nothing.
type visitor struct {
	// doomed is deleted once due says so.
	doomed client.Object
	due    func(context.Context) bool
}

// lend gives a namespace a credential of its own for the tenants' infra namespace.
func (s *Soak) lend(ctx context.Context, to string) (*lab.Credential, error) {
	credential := &lab.Credential{Infra: s.infraCluster, Namespace: infraNamespace, Secret: client.ObjectKey{Namespace: to, Name: "infra"}}
	return credential, lab.Create(ctx, s.lab.Management.Client, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: to}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: to, Name: "infra"}, Data: s.issued})
}

func (s *Soak) addHostile(ctx context.Context) error {
	credential, err := s.lend(ctx, hostileNamespace)
	if err != nil {
		return err
	}
	if s.hostile, err = s.lab.CreateHostedCluster(ctx, lab.ClusterSpec{Name: "hostile", Namespace: hostileNamespace, Credential: credential}); err != nil {
		return err
	}
	return errors.Join(s.patchHostileBridge(ctx, `{"limits": {"storage": "1Gi"}}`), s.hostile.StartDriver(ctx))
}

func (s *Soak) patchHostileBridge(ctx context.Context, spec string) error {
	bridge := &infrav1.StorageBridge{ObjectMeta: metav1.ObjectMeta{Namespace: hostileNamespace, Name: s.hostile.Name}}
	return s.lab.Management.Client.Patch(ctx, bridge, client.RawPatch(types.MergePatchType, []byte(`{"spec": `+spec+`}`)))
}

// beHostile asks for a neighbour's volume to be deleted, for all the storage, for memory, and for the manager's time.
func (s *Soak) beHostile(ctx context.Context) (string, error) {
	victim := pick(s, those(s.claims, (*claim).written))
	tenant, err := s.hostile.Tenant(ctx)
	if victim == nil || err != nil {
		return "", err
	}
	name := s.newName("hostile")
	forged := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": infrav1.CSIDriverName}},
		Spec:       *victim.volume.PV.Spec.DeepCopy(),
	}
	forged.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	greedy := lab.Claim(name, storage.Replicated)
	greedy.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("15Ti")
	bulky := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, Name: name, Annotations: map[string]string{"bulk": strings.Repeat("x", 250<<10)},
	}}
	return "towards " + victim.name, errors.Join(lab.Create(ctx, tenant.Client, forged, greedy, bulky),
		s.patchHostileBridge(ctx, fmt.Sprintf(`{"driver": {"node": {"resources": {"limits": {"memory": "1e-%d"}}}}}`, 999_999_999-s.named)))
}

// addTeam makes a namespace with a cluster, to be deleted once that has a VM.
func (s *Soak) addTeam(ctx context.Context) (string, error) {
	name, management := s.newName("team"), s.lab.Management.Client
	credential, err := s.lend(ctx, name)
	if err != nil {
		return "", err
	}
	meta := metav1.ObjectMeta{Namespace: name, Name: name}
	infraCluster := &infrav1.KubevirtCluster{ObjectMeta: meta, Spec: infrav1.KubevirtClusterSpec{InfraClusterSecretRef: &corev1.ObjectReference{Name: credential.Secret.Name}}}
	infraCluster.Spec.ControlPlaneServiceTemplate.Spec.Type = infrav1.ServiceTypeNone
	vm := lab.Worker{}.VirtualMachine()
	vm.RunStrategy, vm.DataVolumeTemplates, vm.Template.Spec.Volumes, vm.Template.Spec.Domain.Devices.Disks = new(kubevirtv1.RunStrategyHalted), nil, nil, nil
	machine := &infrav1.KubevirtMachine{ObjectMeta: meta}
	if machine.Spec.VirtualMachineTemplate.Spec.Raw, err = json.Marshal(vm); err != nil {
		return "", err
	}
	ref := func(kind string) clusterv1.ContractVersionedObjectReference {
		return clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: kind, Name: name}
	}
	s.visitors = append(s.visitors, visitor{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, func(ctx context.Context) bool {
		return s.infraCluster.Client.Get(ctx, client.ObjectKey{Namespace: infraNamespace, Name: name}, &kubevirtv1.VirtualMachine{}) == nil
	}})
	return name, lab.Create(ctx, management, infraCluster, machine,
		&corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"value": []byte("#cloud-config")}},
		&clusterv1.Cluster{ObjectMeta: meta, Spec: clusterv1.ClusterSpec{InfrastructureRef: ref(infrav1.ClusterKind)}},
		&clusterv1.Machine{ObjectMeta: meta, Spec: clusterv1.MachineSpec{
			ClusterName: name, InfrastructureRef: ref(infrav1.MachineKind), Bootstrap: clusterv1.Bootstrap{DataSecretName: &name},
		}})
}

// copyCluster applies a tenant's manifests under another name, with all their annotations and finalizers.
func (s *Soak) copyCluster(ctx context.Context) (string, error) {
	t, name, management := pick(s, s.tenants), s.newName("copy"), s.lab.Management.Client
	cluster, infraCluster, bridge := &clusterv1.Cluster{}, &infrav1.KubevirtCluster{}, &infrav1.StorageBridge{}
	for _, obj := range []client.Object{cluster, infraCluster, bridge} {
		if err := management.Get(ctx, client.ObjectKey{Namespace: namespace, Name: t.Name}, obj); err != nil {
			return "", err
		}
		obj.SetName(name)
		obj.SetResourceVersion("")
		obj.SetOwnerReferences(nil)
		obj.SetLabels(nil)
	}
	cluster.Spec.InfrastructureRef.Name, cluster.Spec.ControlPlaneRef, bridge.Spec.ClusterName = name, clusterv1.ContractVersionedObjectReference{}, name
	reported := func(ctx context.Context) bool {
		return management.Get(ctx, client.ObjectKeyFromObject(bridge), bridge) != nil || len(bridge.Status.Conditions) > 0
	}
	s.visitors = append(s.visitors, visitor{cluster, reported}, visitor{bridge, reported})
	return name + " of " + t.Name, lab.Create(ctx, management, infraCluster, cluster, bridge)
}

// seeOffVisitors deletes those that are due, and forgets those that are gone.
func (s *Soak) seeOffVisitors(ctx context.Context) (err error) {
	s.visitors = slices.DeleteFunc(s.visitors, func(v visitor) bool {
		if apierrors.IsNotFound(s.lab.Management.Client.Get(ctx, client.ObjectKeyFromObject(v.doomed), v.doomed)) {
			return true
		}
		if v.doomed.GetDeletionTimestamp() == nil && v.due(ctx) {
			err = errors.Join(err, client.IgnoreNotFound(s.lab.Management.Client.Delete(ctx, v.doomed)))
		}
		return false
	})
	return err
}

func (s *Soak) lingeringVisitors() (err error) {
	for _, v := range s.visitors {
		err = errors.Join(err, fmt.Errorf("%T %s is not gone", v.doomed, v.doomed.GetName()))
	}
	return err
}
