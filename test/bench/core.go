package main

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// userdata is about as long as a kubeadm worker's.
var userdata = "## template: jinja\n#cloud-config\nruncmd:\n" + strings.Repeat("- echo a line that stands for kubeadm's configuration\n", 20)

// cluster plays Cluster API core for one tenant, whose objects all have its name.
type cluster struct {
	client.Client
	namespace, name string
}

// cluster returns a tenant in a namespace of its own.
func (w *world) cluster(name string) cluster { return cluster{w.management.Client, name, name} }

func (c cluster) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: c.name}}
}

func (c cluster) secret(name, key string, value []byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: c.meta(name), Type: clusterv1.ClusterSecretType, Data: map[string][]byte{key: value}}
}

func ref(kind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: kind, Name: name}
}

// addCluster makes a cluster whose control plane is up. infraKubeconfig may be nil.
func (w *world) addCluster(ctx context.Context, name string, infraKubeconfig []byte) (cluster, error) {
	kubeconfig, err := providerKubeconfig(w.tenant, "")
	if err != nil {
		return cluster{}, err
	}
	c := w.cluster(name)
	return c, c.create(ctx, kubeconfig, infraKubeconfig)
}

func (c cluster) create(ctx context.Context, kubeconfig, infraKubeconfig []byte) error {
	name := c.name
	if err := c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.namespace}}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	owner := &clusterv1.Cluster{ObjectMeta: c.meta(name), Spec: clusterv1.ClusterSpec{InfrastructureRef: ref(infrav1.ClusterKind, name)}}
	infra := &infrav1.KubevirtCluster{ObjectMeta: c.meta(name)}
	objects := []client.Object{c.secret(name+"-kubeconfig", "value", kubeconfig), owner}
	if infraKubeconfig != nil {
		objects, infra.Spec.InfraClusterSecretRef = append(objects, c.secret("infra", "kubeconfig", infraKubeconfig)), &corev1.ObjectReference{Name: "infra"}
	}
	if err := lab.Create(ctx, c, objects...); err != nil {
		return err
	}
	patch := client.MergeFrom(owner.DeepCopy())
	owner.Status.Initialization = clusterv1.ClusterInitializationStatus{InfrastructureProvisioned: new(true), ControlPlaneInitialized: new(true)}
	owner.Status.Conditions = []metav1.Condition{
		// CAPK goes by the conditions, and Berth by the fields above.
		{Type: clusterv1.ClusterInfrastructureReadyCondition, Status: metav1.ConditionTrue, Reason: "Ready", LastTransitionTime: metav1.Now()},
		{Type: clusterv1.ClusterControlPlaneInitializedCondition, Status: metav1.ConditionTrue, Reason: "Initialized", LastTransitionTime: metav1.Now()},
	}
	if err := c.Status().Patch(ctx, owner, patch); err != nil {
		return err
	}
	if err := controllerutil.SetControllerReference(owner, infra, scheme.Scheme); err != nil {
		return err
	}
	return lab.Create(ctx, c, infra, &infrav1.StorageBridge{ObjectMeta: c.meta(name), Spec: infrav1.StorageBridgeSpec{ClusterName: name}})
}

func workerSpec() (infrav1.KubevirtMachineSpec, error) {
	spec, err := lab.Worker{Classes: []string{storage.ZoneA}, VM: lab.OnVLAN}.Spec()
	spec.BootstrapCheck.CheckStrategy = "none" // CAPK would dial the guest.
	return spec, err
}

// addDeployment makes a MachineDeployment and its template, but no machine.
func (c cluster) addDeployment(ctx context.Context) (err error) {
	template := &infrav1.KubevirtMachineTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: c.name}}
	if template.Spec.Template.Spec, err = workerSpec(); err != nil {
		return err
	}
	deployment := &clusterv1.MachineDeployment{ObjectMeta: c.meta(c.name)}
	deployment.Spec.ClusterName, deployment.Spec.Selector.MatchLabels = c.name, deployment.Labels
	deployment.Spec.Template.Spec = clusterv1.MachineSpec{
		ClusterName: c.name, InfrastructureRef: ref(infrav1.MachineTemplateKind, c.name), Bootstrap: clusterv1.Bootstrap{DataSecretName: &c.name},
	}
	return lab.Create(ctx, c, template, deployment)
}

// addMachine goes in a MachineSet's order, in which the KubevirtMachine gets its owner last.
func (c cluster) addMachine(ctx context.Context, name string) (err error) {
	infra := &infrav1.KubevirtMachine{ObjectMeta: c.meta(name)}
	if infra.Spec, err = workerSpec(); err != nil {
		return err
	}
	owner := &clusterv1.Machine{ObjectMeta: c.meta(name), Spec: clusterv1.MachineSpec{
		ClusterName: c.name, InfrastructureRef: ref(infrav1.MachineKind, name), Bootstrap: clusterv1.Bootstrap{DataSecretName: &name},
	}}
	owner.Labels[clusterv1.MachineDeploymentNameLabel] = "workers"
	if err := lab.Create(ctx, c, c.secret(name, "value", []byte(userdata)), infra, owner); err != nil {
		return err
	}
	patch := client.MergeFrom(infra.DeepCopy())
	if err := controllerutil.SetControllerReference(owner, infra, scheme.Scheme); err != nil {
		return err
	}
	return c.Patch(ctx, infra, patch)
}

func (w *world) followMachines() error {
	err := follow(w.life, w.management.Config, &infrav1.KubevirtMachine{}, func(machine *infrav1.KubevirtMachine) {
		if machine.Status.Ready || machine.Status.Initialization.Provisioned != nil && *machine.Status.Initialization.Provisioned {
			w.provisioned.stamp(machine.Name)
		}
	}, nil)
	if err != nil {
		return err
	}
	return follow(w.life, w.tenant.Config, &corev1.Node{}, func(node *corev1.Node) {
		if node.Spec.ProviderID != "" {
			w.joined.stamp(node.Name)
		}
	}, nil)
}
