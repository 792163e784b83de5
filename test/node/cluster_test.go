package node_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/image"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

const infraNamespace = "default"

// cluster is a tenant of two real nodes, bridged to a simulated infra cluster.
type cluster struct {
	name          string
	supervisor    *controlplane.Supervisor
	etcd          *controlplane.Etcd
	infra, tenant *controlplane.APIServer
	simulator     *sim.Simulator
	image         string
	// zonal has a zone, and zoneless has none.
	zonal, zoneless *kubelet.Node

	started    sync.Once
	startError error
	life       context.Context
	end        context.CancelFunc
	mirrors    errgroup.Group
}

var (
	shared  = cluster{name: "tenant"}
	archive = testenv.Path("bin", "berth-image.tar")
)

func (c *cluster) id() string { return c.name + "-id" }

// sharedCluster starts the cluster for the first test that needs it.
func sharedCluster(t *testing.T) *cluster {
	t.Helper()
	shared.started.Do(func() { shared.startError = shared.start() })
	NewWithT(t).Expect(shared.startError).NotTo(HaveOccurred())
	return &shared
}

func (c *cluster) start() (err error) {
	c.life, c.end = context.WithCancel(context.Background())
	if c.image, err = image.Reference(archive); err != nil {
		return fmt.Errorf("run `make image` first: %w", err)
	}
	if c.supervisor, err = controlplane.NewSupervisor(); err != nil {
		return err
	}
	if c.etcd, err = c.supervisor.StartEtcd(c.life); err != nil {
		return err
	}
	var sides errgroup.Group
	sides.Go(c.startInfra)
	sides.Go(func() error {
		return c.startTenant(map[string]**kubelet.Node{"zonal": &c.zonal, "zoneless": &c.zoneless})
	})
	if err := sides.Wait(); err != nil {
		return err
	}
	if err := c.runInVM(c.zonal, record.Node{Region: hosts.Region, Zone: hosts.ZoneA}); err != nil {
		return err
	}
	if err := c.runInVM(c.zoneless, record.Node{}); err != nil {
		return err
	}
	return c.startBridge()
}

func (c *cluster) startControlPlane(name string, crds ...testenv.CRDs) (*controlplane.APIServer, error) {
	// NodeRestriction decides whether kubelet may set the plugin's topology labels.
	server, err := c.etcd.StartAPIServer(c.life, controlplane.Options{Name: name, Args: []string{"--enable-admission-plugins=NodeRestriction"}})
	if err != nil {
		return nil, err
	}
	if err := server.InstallCRDs(crds...); err != nil {
		return nil, err
	}
	if _, err := server.StartScheduler(); err != nil {
		return nil, err
	}
	_, err = server.StartControllerManager(c.life)
	return server, err
}

func (c *cluster) startInfra() (err error) {
	if c.infra, err = c.startControlPlane("infra", testenv.KubeVirt, testenv.Snapshots); err != nil {
		return err
	}
	c.simulator, err = sim.Start(c.life, c.infra.Config, sim.Options{Dir: c.supervisor.Path()})
	return err
}

func (c *cluster) startTenant(names map[string]**kubelet.Node) (err error) {
	if c.tenant, err = c.startControlPlane(c.name); err != nil {
		return err
	}
	rendered := deploy.Driver{Bridge: &infrav1.StorageBridge{}, DefaultImage: c.image}
	rendered.Bridge.Spec.ClusterName = c.name
	plugin := rendered.NodePlugin()
	for _, obj := range plugin {
		if set, ok := obj.(*appsv1.DaemonSet); ok {
			// One test waits for the plugin to give up on a disk's growth.
			container := &set.Spec.Template.Spec.Containers[0]
			container.Args = append(container.Args, "--disk-wait=2s")
		}
	}
	if err := lab.Create(c.life, c.tenant.Client, plugin...); err != nil {
		return err
	}
	var nodes errgroup.Group
	for name, node := range names {
		nodes.Go(func() (err error) {
			*node, err = kubelet.Start(c.life, c.supervisor, kubelet.Options{Name: name, Server: c.tenant, Images: []string{archive}})
			return err
		})
	}
	return nodes.Wait()
}

// runInVM does the machine controller's part: it makes the node's VM, and records it on the Node.
func (c *cluster) runInVM(node *kubelet.Node, self record.Node) error {
	vm, err := c.createVM(node.Name)
	if err != nil {
		return err
	}
	c.mirrors.Go(func() error { return node.Disks.Mirror(c.life, vm) })
	obj := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	patch := client.MergeFrom(obj.DeepCopy())
	self.VM = vm.String()
	self.Write(obj)
	return c.tenant.Client.Patch(c.life, obj, patch)
}

func (c *cluster) createVM(name string) (kubelet.VM, error) {
	labels := map[string]string{infrav1.ClusterID: c.id(), clusterv1.ClusterNameLabel: c.name}
	vm := &kubevirtv1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: infraNamespace, Name: name, Labels: labels},
		Spec: kubevirtv1.VirtualMachineSpec{
			RunStrategy: new(kubevirtv1.RunStrategyAlways),
			Template:    &kubevirtv1.VirtualMachineInstanceTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}},
		},
	}
	vm.Spec.Template.Spec.Domain.Memory = &kubevirtv1.Memory{Guest: new(resource.MustParse("4Gi"))}
	vm.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: hosts.ZoneA}
	return kubelet.VM{ObjectKey: client.ObjectKeyFromObject(vm), Infra: c.infra.Client, Simulator: c.simulator}, lab.Create(c.life, c.infra.Client, vm)
}

// stop reports what went wrong in the background, and what could not be removed.
func (c *cluster) stop() error {
	if c.supervisor == nil {
		return nil
	}
	c.end()
	err := c.mirrors.Wait()
	select {
	case crash := <-c.supervisor.Crashes():
		err = errors.Join(err, crash)
	default:
	}
	for _, node := range []*kubelet.Node{c.zonal, c.zoneless} {
		if node != nil {
			err = errors.Join(err, node.Stop())
		}
	}
	if c.simulator != nil {
		err = errors.Join(err, c.simulator.Stop())
	}
	return errors.Join(err, c.supervisor.Close())
}
