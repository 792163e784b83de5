package verify

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/mobility"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// boot comes after provision, as some classes choose the zone themselves.
func (t *trial) boot(ctx context.Context) (string, error) {
	hosts, err := t.readHosts(ctx)
	if err != nil {
		return "", err
	}
	places, err := hosts.places(t.volume.Where())
	if err != nil {
		return "", err
	}
	if t.place == (topology.Place{}) && len(places) > 0 {
		t.place = places[0]
	}
	if err := t.tenant.StartVM(ctx, t.of.guest(hosts.selector(t.place))); err != nil {
		return "", err
	}
	err = t.await(ctx, func(infra *infracluster.Access) error {
		state, err := t.tenant.Observe(ctx, infra)
		if err != nil {
			return err
		}
		if state.VM == nil {
			return waitFor("VirtualMachine %s to appear", t.tenant.Name)
		}
		if err := state.Diagnose(ctx, infra); err != nil {
			return err
		}
		t.instance, t.host = state.VMI.UID, state.Host()
		return nil
	})
	return fmt.Sprintf("VM %s runs on %s", t.tenant.Name, t.host), err
}

// running returns the VM, provided that it has run since it booted. One that crashed is started again, perhaps on another
// host, and would so seem to have migrated and to have let go of its disks.
func (t *trial) running(ctx context.Context, infra *infracluster.Access) (vms.State, error) {
	state, err := t.tenant.Observe(ctx, infra)
	if err == nil && (state.VM == nil || state.Host() == "" || state.VMI.UID != t.instance) {
		err = final(fmt.Sprintf("the guest of VM %s has crashed or was stopped; its Events tell why", t.tenant.Name))
	}
	return state, err
}

func (t *trial) migrate(ctx context.Context) (string, error) {
	hosts, err := t.readHosts(ctx)
	if err != nil {
		return "", err
	}
	var target string
	reader := migrations.NewMobilityReader(t.of.Keys)
	err = t.await(ctx, func(infra *infracluster.Access) error {
		state, err := t.running(ctx, infra)
		if target = state.Host(); err != nil || target != t.host {
			return err
		}
		found, err := reader.Read(ctx, infra, state)
		if err != nil {
			return err
		}
		// A drain can wait for a cordon to be lifted, but there is no point in that here.
		if found.Hosts = hosts.open(topology.Place{}); len(found.Hosts) == 0 {
			return errors.New("no host takes VMs any more")
		}
		if err := obstacle(found.Instance); err != nil {
			return err
		}
		return runMigration(ctx, t.migration(infra, state), found.TargetSelector())
	})
	if err != nil {
		return "", err
	}
	// This returns at once if the volume has followed.
	return fmt.Sprintf("from %s to %s", t.host, target), t.plug(ctx, t.volume)
}

func (t *trial) migration(infra *infracluster.Access, state vms.State) migrations.Migration {
	return migrations.Migration{Infra: infra, VMI: state.VMI, Name: t.tenant.Name}
}

// runMigration waits for the watch to show a migration that it has started, as KubeVirt would refuse a second.
func runMigration(ctx context.Context, m migrations.Migration, targets map[string]string) error {
	if _, err := m.Infra.Migrations().Peek(ctx, m.Name); apierrors.IsNotFound(err) {
		if _, err := m.Infra.Migrations().Fetch(ctx, m.Name); err == nil {
			return waitFor("the watch to show migration %s", m.Name)
		}
	}
	return m.Run(ctx, targets)
}

// abortMigration cancels a migration that ran out of time, which would otherwise hold up the later steps.
func (t *trial) abortMigration(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, attemptTime)
	defer cancel()
	// If it goes on regardless, those steps say that they wait for it.
	_ = t.await(ctx, func(infra *infracluster.Access) error {
		state, err := t.running(ctx, infra)
		if err == nil {
			_, err = t.migration(infra, state).Abort(ctx)
		}
		return err
	})
}

// obstacle returns why the VM cannot migrate, or nil. A limit of the class skips the step, and a fault of the cluster fails it.
func obstacle(instance mobility.Instance) error {
	// KubeVirt's own verdict can lag behind an attachment.
	for _, disk := range instance.Disks {
		if disk.Unshared() {
			return inapplicable(fmt.Sprintf("volumes of the class are %s, so a VM that has one cannot migrate", disk.AccessModes[0]))
		}
	}
	switch verdict := instance.Migration(); {
	case verdict.Status == metav1.ConditionTrue:
		return nil
	case verdict.Reason == infrav1.ReasonNoOtherHost:
		return inapplicable("of those that take VMs now, " + verdict.Message)
	case verdict.Status == metav1.ConditionUnknown, verdict.Reason == kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable:
		return waitFor("KubeVirt to find the VM migratable: %s", verdict.Message)
	default:
		return final("KubeVirt cannot migrate the VM: " + verdict.Message)
	}
}
