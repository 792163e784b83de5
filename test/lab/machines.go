package lab

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Machine is a Machine with everything that stands behind it, read from the three clusters. What does not exist is nil.
type Machine struct {
	*clusterv1.Machine
	KubevirtMachine *infrav1.KubevirtMachine
	VM              *kubevirtv1.VirtualMachine
	VMI             *kubevirtv1.VirtualMachineInstance
	// Host is in the infra cluster, and Node in the tenant.
	Host, Node *corev1.Node
}

// InDeployment selects the machines of a MachineDeployment.
func InDeployment(name string) client.MatchingLabels {
	return client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: name}
}

// InControlPlane selects the control plane's machines.
func InControlPlane() client.MatchingLabels {
	return client.MatchingLabels{clusterv1.MachineControlPlaneLabel: ""}
}

// Machine reads one machine.
func (c *Cluster) Machine(ctx context.Context, name string) (Machine, error) {
	machine := &clusterv1.Machine{}
	if err := c.lab.Management.Client.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, machine); err != nil {
		return Machine{}, err
	}
	return c.complete(ctx, machine)
}

// Machines reads the machines that have the labels, or all for nil, in order of name.
func (c *Cluster) Machines(ctx context.Context, labels client.MatchingLabels) ([]Machine, error) {
	list, err := c.list(ctx, labels)
	if err != nil {
		return nil, err
	}
	machines := make([]Machine, len(list))
	for i := range list {
		if machines[i], err = c.complete(ctx, &list[i]); err != nil {
			return nil, err
		}
	}
	return machines, nil
}

// AwaitMachine waits until a machine is Ready.
func (c *Cluster) AwaitMachine(ctx context.Context, name string) (Machine, error) {
	err := c.lab.Await(ctx, func(ctx context.Context) error {
		machine := &clusterv1.Machine{}
		if err := c.lab.Management.Client.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, machine); err != nil {
			return err
		}
		return ready(machine)
	})
	if err != nil {
		return Machine{}, err
	}
	return c.Machine(ctx, name)
}

// AwaitMachines waits until exactly count machines have the labels, and all are Ready.
func (c *Cluster) AwaitMachines(ctx context.Context, count int, labels client.MatchingLabels) ([]Machine, error) {
	err := c.lab.Await(ctx, func(ctx context.Context) error {
		list, err := c.list(ctx, labels)
		if err == nil && len(list) != count {
			err = fmt.Errorf("there are %d machines, not %d", len(list), count)
		}
		for i := range list {
			err = errors.Join(err, ready(&list[i]))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return c.Machines(ctx, labels)
}

func ready(machine *clusterv1.Machine) error {
	// Cluster API writes the conditions before the rest of the status.
	if !conditions.IsTrue(machine, clusterv1.MachineReadyCondition) || !machine.Status.NodeRef.IsDefined() {
		return fmt.Errorf("machine %s: %s", machine.Name, explain(machine, clusterv1.MachineReadyCondition))
	}
	return nil
}

func (c *Cluster) list(ctx context.Context, labels client.MatchingLabels) ([]clusterv1.Machine, error) {
	list := &clusterv1.MachineList{}
	err := c.lab.Management.Client.List(ctx, list,
		client.InNamespace(c.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: c.Name}, labels)
	return list.Items, err
}

func (c *Cluster) complete(ctx context.Context, machine *clusterv1.Machine) (m Machine, err error) {
	m.Machine = machine
	name := machine.Spec.InfrastructureRef.Name
	if m.KubevirtMachine, err = find[infrav1.KubevirtMachine](ctx, c.lab.Management.Client, c.Namespace, name); err != nil {
		return m, err
	}
	if m.VM, err = find[kubevirtv1.VirtualMachine](ctx, c.Infra.Client, c.InfraNamespace, name); err != nil {
		return m, err
	}
	if m.VMI, err = find[kubevirtv1.VirtualMachineInstance](ctx, c.Infra.Client, c.InfraNamespace, name); err != nil {
		return m, err
	}
	if m.VMI != nil && m.VMI.Status.NodeName != "" {
		if m.Host, err = find[corev1.Node](ctx, c.Infra.Client, "", m.VMI.Status.NodeName); err != nil {
			return m, err
		}
	}
	if !machine.Status.NodeRef.IsDefined() {
		return m, nil
	}
	tenant, err := c.Tenant(ctx)
	if err != nil {
		return m, err
	}
	m.Node, err = find[corev1.Node](ctx, tenant.Client, "", machine.Status.NodeRef.Name)
	return m, err
}
