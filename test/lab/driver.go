package lab

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// DriverImage stands for bin/berth. The lab's manager has no default image, so only a bridge that names this one gets a
// driver, which costs five processes.
const DriverImage = driverRepository + ":lab"

const driverRepository = "lab.invalid/berth"

func runsDriver(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == DriverImage })
}

// DriverRunner runs the Pods of StorageBridges.
func DriverRunner(supervisor *controlplane.Supervisor, server *controlplane.APIServer) podrunner.Runner {
	programs := map[string]string{driverRepository: Binary()}
	for _, sidecar := range []string{"csi-provisioner", "csi-attacher", "csi-resizer", "csi-snapshotter"} {
		programs["registry.k8s.io/sig-storage/"+sidecar] = controlplane.Tool(sidecar)
	}
	return podrunner.Runner{Supervisor: supervisor, Server: server, Programs: programs}
}

// StartDriver makes the StorageBridge deploy the CSI driver without a standby, and does not wait.
func (c *Cluster) StartDriver(ctx context.Context) error {
	return c.patchBridge(ctx, infrav1.StorageBridgeSpec{Driver: infrav1.Driver{Image: DriverImage, Replicas: new(int32(1))}})
}

// patchBridge sets the fields that the spec has, and leaves the others as they are.
func (c *Cluster) patchBridge(ctx context.Context, spec infrav1.StorageBridgeSpec) error {
	empty := &infrav1.StorageBridge{ObjectMeta: c.meta(c.Name)}
	return c.lab.Management.Client.Patch(ctx, &infrav1.StorageBridge{ObjectMeta: empty.ObjectMeta, Spec: spec}, client.MergeFrom(empty))
}

// AwaitDriver waits until the StorageBridge is Ready.
func (c *Cluster) AwaitDriver(ctx context.Context) error {
	return c.lab.Await(ctx, func(ctx context.Context) error {
		bridge, err := c.Bridge(ctx)
		if err == nil && !conditions.IsTrue(bridge, clusterv1.ReadyCondition) {
			err = fmt.Errorf("StorageBridge %s: %s", c.Name, explain(bridge, clusterv1.ReadyCondition))
		}
		return err
	})
}

// DriverPod is a running copy of the CSI controller with its sidecars.
type DriverPod struct {
	*corev1.Pod
	// Local has the processes and their ports. A process that is killed starts again.
	Local *podrunner.Pod
}

// DriverPods returns the running copies of the cluster's CSI controller.
func (c *Cluster) DriverPods(ctx context.Context) ([]DriverPod, error) {
	list := &corev1.PodList{}
	err := c.lab.Management.Client.List(ctx, list, client.InNamespace(c.Namespace), client.MatchingLabels{infrav1.BridgeLabel: c.Name})
	var pods []DriverPod
	for _, pod := range list.Items {
		if running := c.lab.Management.drivers.Pod(client.ObjectKeyFromObject(&pod)); running != nil {
			pods = append(pods, DriverPod{Pod: &pod, Local: running})
		}
	}
	return pods, err
}
