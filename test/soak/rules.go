package soak

import (
	"context"
	"errors"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// The rules. Each complaint wraps the one that is broken.
var (
	ErrLost       = errors.New("a volume is lost")
	ErrLeaked     = errors.New("a volume is leaked")
	ErrTwoVMs     = errors.New("a volume is attached to two VMs")
	ErrTwoWriters = errors.New("a volume has two writers")
	ErrDuplicated = errors.New("a VM is duplicated")
	ErrOrphaned   = errors.New("a VM is orphaned")
	ErrWrongZone  = errors.New("a zone label does not match the VM's host")
	ErrWiped      = errors.New("a tenant class was wiped")
)

// lastingClasses never leave the infra cluster.
var lastingClasses = []string{storage.Replicated, storage.ZoneA, storage.ZoneB, storage.MultiZone, "kubevirt"}

var inInfra = client.InNamespace(infraNamespace)

// Check tells which rules are broken. It reads the clusters itself, and shares no code with Berth.
func (s *Soak) Check(ctx context.Context) error {
	var c complaints
	s.checkVolumes(ctx, &c)
	s.checkVMs(ctx, &c)
	s.checkZones(ctx, &c)
	for _, t := range s.tenants {
		s.checkClasses(ctx, &c, t)
	}
	return errors.Join(append(c, s.checkNow(ctx))...)
}

// checkNow checks what must hold even in the midst of faults.
func (s *Soak) checkNow(ctx context.Context) error {
	var c complaints
	for _, claim := range those(s.claims, (*claim).written) {
		if text, err := claim.volume.Inscription(); text != claim.name {
			c.add("%w: %s reads %q: %v", ErrLost, claim.name, text, err)
		}
	}
	writers, err := s.infraCluster.Simulator().Writers(ctx)
	for claim, guests := range writers {
		if claim.Namespace == infraNamespace && len(guests) > 1 {
			c.add("%w: %s is in %s", ErrTwoWriters, claim.Name, strings.Join(guests, " and "))
		}
	}
	return errors.Join(append(c, err)...)
}

func (s *Soak) checkVolumes(ctx context.Context, c *complaints) {
	infra, wanted, found := s.infra.server.Client, sets.New[string](), sets.New[string]()
	for _, claim := range those(s.claims, (*claim).written) {
		wanted.Insert(claim.volume.DataVolume.Name)
		if now, err := claim.tenant.Volume(ctx, claim.name); now.File != claim.volume.File {
			c.add("%w: %s/%s leads to the file %q: %v", ErrLost, claim.tenant.Name, claim.name, now.File, err)
		} else if record := now.DataVolume.Annotations[infrav1.TenancyAnnotation]; !strings.Contains(record, `"name":"`+claim.tenant.Name+`"`) {
			c.add("%w: %s/%s is recorded as %.200s", ErrLost, claim.tenant.Name, claim.name, record)
		}
	}
	for _, taken := range those(s.snapshots, func(taken *snapshot) bool { return taken.handle != "" }) {
		wanted.Insert(taken.handle)
	}
	for _, dv := range list[cdiv1.DataVolumeList](ctx, c, infra, inInfra).Items {
		if metav1.GetControllerOf(&dv) == nil {
			found.Insert(dv.Name)
		}
	}
	for _, claim := range list[corev1.PersistentVolumeClaimList](ctx, c, infra, inInfra).Items {
		if metav1.GetControllerOf(&claim) == nil {
			found.Insert(claim.Name)
		}
	}
	for _, snapshot := range list[snapshotv1.VolumeSnapshotList](ctx, c, infra, inInfra).Items {
		found.Insert(snapshot.Name)
	}
	for name := range wanted.Difference(found) {
		c.add("%w: the infra cluster has no %s", ErrLost, name)
	}
	for name := range found.Difference(wanted) {
		c.add("%w: no tenant has %s", ErrLeaked, name)
	}
}

func (s *Soak) checkVMs(ctx context.Context, c *complaints) {
	machines, served, holders := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, machine := range list[infrav1.KubevirtMachineList](ctx, c, s.lab.Management.Client, client.InNamespace(namespace)).Items {
		machines.Insert(machine.Name)
	}
	for _, vm := range list[kubevirtv1.VirtualMachineList](ctx, c, s.infra.server.Client, inInfra).Items {
		switch machine := vm.Labels[infrav1.MachineNameLabel]; {
		case !machines.Has(machine):
			c.add("%w: %s", ErrOrphaned, vm.Name)
		case served.Has(machine):
			c.add("%w: machine %s has several", ErrDuplicated, machine)
		default:
			served.Insert(machine)
		}
		for _, volume := range virt.Hotplugged(&vm.Spec.Template.Spec) {
			if holders.Has(volume.Name) {
				c.add("%w: %s is in %s and another", ErrTwoVMs, volume.Name, vm.Name)
			}
			holders.Insert(volume.Name)
		}
	}
	for _, secret := range list[corev1.SecretList](ctx, c, s.infra.server.Client, inInfra, client.HasLabels{infrav1.MachineNameLabel}).Items {
		if !machines.Has(secret.Labels[infrav1.MachineNameLabel]) {
			c.add("%w: its Secret %s is left", ErrOrphaned, secret.Name)
		}
	}
}

func (s *Soak) checkZones(ctx context.Context, c *complaints) {
	for _, t := range s.tenants {
		machines, err := t.Machines(ctx, nil)
		*c = append(*c, err)
		for _, m := range machines {
			if m.Host == nil || m.VM == nil || m.Node == nil || m.KubevirtMachine == nil {
				continue
			}
			const key = corev1.LabelTopologyZone
			zones := []string{m.VM.Labels[key], m.VMI.Labels[key], m.Node.Labels[key], m.KubevirtMachine.Status.FailureDomain}
			if len(slices.Compact(slices.Clone(zones))) > 1 || zones[0] != "" && zones[0] != m.Host.Labels[key] {
				c.add("%w: the VM, VMI, Node and status of %s say %q, on %s", ErrWrongZone, m.Name, zones, m.Host.Name)
			}
		}
	}
}

// checkClasses goes by UID, as a class that was wiped and has come back would otherwise pass.
func (s *Soak) checkClasses(ctx context.Context, c *complaints, t *tenant) {
	classes := list[storagev1.StorageClassList](ctx, c, t.client).Items
	for _, name := range slices.Concat(lastingClasses, sets.List(s.extraClasses)) {
		i := slices.IndexFunc(classes, func(class storagev1.StorageClass) bool { return class.Name == name })
		switch uid, known := t.classes[name]; {
		case i < 0:
			c.add("%w: %s has no %s", ErrWiped, t.Name, name)
		case known && uid != classes[i].UID:
			c.add("%w: %s has another %s than before", ErrWiped, t.Name, name)
		case slices.Contains(lastingClasses, name):
			t.classes[name] = classes[i].UID
		}
	}
}
