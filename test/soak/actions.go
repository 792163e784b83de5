package soak

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

var actions = []step{
	{"scale", 2, (*Soak).scale},
	{"migrate a VM", 1, (*Soak).migrate},
	{"evict a VM", 1, (*Soak).evict},
	{"add or remove an infra class", 1, (*Soak).toggleClass},
	{"delete a tenant's class", 1, (*Soak).deleteClass},
	{"add a claim", 4, (*Soak).addClaim},
	{"delete a claim", 3, (*Soak).deleteClaim},
	{"replace a pod", 2, (*Soak).replacePod},
	{"relocate a claim", 3, (*Soak).relocate},
	{"take a snapshot", 2, (*Soak).addSnapshot},
	{"delete a snapshot", 2, (*Soak).deleteSnapshot},
}

func (s *Soak) scale(ctx context.Context) (string, error) {
	t, pool := pick(s, s.tenants), pick(s, pools)
	name, replicas := t.Name+"-"+pool.name, int32(pool.least+s.random.IntN(pool.most-pool.least+1))
	if t.replicas[name] == replicas {
		return "", nil
	}
	deployment := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	patch := client.MergeFrom(deployment.DeepCopy())
	deployment.Spec.Replicas, t.replicas[name] = &replicas, replicas
	return fmt.Sprint(name, " to ", replicas), s.lab.Management.Client.Patch(ctx, deployment, patch)
}

func (s *Soak) pickInstance(ctx context.Context) (*kubevirtv1.VirtualMachineInstance, error) {
	var all kubevirtv1.VirtualMachineInstanceList
	err := s.infra.server.Client.List(ctx, &all, client.InNamespace(infraNamespace))
	if vmi := pick(s, all.Items); vmi.IsRunning() && vmi.DeletionTimestamp == nil {
		return &vmi, nil
	}
	return nil, err
}

func (s *Soak) migrate(ctx context.Context) (string, error) {
	vmi, err := s.pickInstance(ctx)
	if vmi == nil {
		return "", err
	}
	if s.infra.server.Client.Create(ctx, &kubevirtv1.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{Namespace: infraNamespace, Name: s.newName("migration")},
		Spec:       kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: vmi.Name},
	}) != nil {
		return "", nil //nolint:nilerr // KubeVirt refuses a VM that is busy.
	}
	return vmi.Name, nil
}

// evict does to one VM what a drain does.
func (s *Soak) evict(ctx context.Context) (string, error) {
	vmi, err := s.pickInstance(ctx)
	if vmi == nil {
		return "", err
	}
	launcher := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: infraNamespace, Name: virt.ActiveLauncherName(vmi)}}
	_ = s.infra.server.Client.SubResource("eviction").Create(ctx, launcher, &policyv1.Eviction{}) // KubeVirt notes it, and refuses.
	return vmi.Name, nil
}

func (s *Soak) toggleClass(ctx context.Context) (string, error) {
	class := storage.CephClass(fmt.Sprint("extra-", s.random.IntN(3)), storagev1.VolumeBindingWaitForFirstConsumer, pick(s, hosts.Zones()))
	if s.extraClasses.Has(class.Name) {
		s.extraClasses.Delete(class.Name)
		return "remove " + class.Name, s.infra.server.Client.Delete(ctx, class)
	}
	s.extraClasses.Insert(class.Name)
	return "add " + class.Name, s.infra.server.Client.Create(ctx, class)
}

func (s *Soak) deleteClass(ctx context.Context) (string, error) {
	t := pick(s, s.tenants)
	name := pick(s, slices.Sorted(maps.Keys(t.classes)))
	if name == "" {
		return "", nil
	}
	delete(t.classes, name)
	return t.Name + "/" + name, t.client.Delete(ctx, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}})
}
