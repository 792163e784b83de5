package lab

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// KubevirtCSICluster is the name and the namespace that kubevirt-csi's manifests give their cluster.
const KubevirtCSICluster = "kvcluster"

const kubevirtCSINamespace = "kubevirt-csi-driver"

// KubevirtCSI is the real kubevirt-csi, with its controller beside the Cluster. Its node plugin tells its node's ID, and mounts nothing.
type KubevirtCSI struct {
	Peers   Peers
	Cluster *Cluster
	// InfraClass is that of the tenant's class, and Enforcement the controller's limit on infra classes.
	InfraClass, Enforcement string
}

// Install applies the manifests of its source.
func (k KubevirtCSI) Install(ctx context.Context) error {
	tenant, err := k.Cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	apply := func(server *controlplane.APIServer, namespace, file string) error {
		manifest, err := os.ReadFile(k.Peers.path("csi-driver", "deploy", file))
		if err == nil {
			manifest, err = rewrite(manifest, func(obj *unstructured.Unstructured) error {
				obj.SetNamespace("")
				switch obj.GetKind() {
				case "VolumeSnapshotClass":
					obj.Object = nil
				case "DaemonSet":
					if k.Cluster.lab.real != nil { // A real worker would try to pull its images.
						obj.Object = nil
					}
				case "StorageClass":
					return unstructured.SetNestedField(obj.Object, k.InfraClass, "parameters", "infraStorageClassName")
				}
				return nil
			})
		}
		if err != nil {
			return err
		}
		return kubectlApply(ctx, server, namespace, manifest)
	}
	management := k.Cluster.lab.Management
	return errors.Join(
		ensureNamespace(ctx, tenant.Client, kubevirtCSINamespace), apply(tenant.APIServer, kubevirtCSINamespace, "tenant/base/deploy.yaml"),
		client.IgnoreAlreadyExists(management.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: k.Cluster.meta("driver-config"), Data: map[string]string{
			"infraClusterNamespace": k.Cluster.InfraNamespace, "infraClusterLabels": "csi-driver/cluster=tenant", "infraStorageClassEnforcement": k.Enforcement,
		}})),
		apply(management.APIServer, k.Cluster.Namespace, "infra-cluster-service-account.yaml"),
		apply(management.APIServer, k.Cluster.Namespace, "controller-infra/base/deploy.yaml"),
	)
}

// RunController runs the controller as its Deployment says, with the lab's provisioner, attacher and resizer.
func (k KubevirtCSI) RunController(ctx context.Context) (*podrunner.Pod, error) {
	server, deployment, config := k.Cluster.lab.Management, &appsv1.Deployment{}, &corev1.ConfigMap{}
	for name, obj := range map[string]client.Object{"kubevirt-csi-controller": deployment, "driver-config": config} {
		if err := server.Client.Get(ctx, client.ObjectKey{Namespace: k.Cluster.Namespace, Name: name}, obj); err != nil {
			return nil, err
		}
	}
	pod := &deployment.Spec.Template.Spec
	programs := map[string]string{"csi-driver": k.Peers.path("kubevirt-csi-driver")}
	for _, sidecar := range []string{"csi-provisioner", "csi-attacher", "csi-resizer"} {
		programs[sidecar] = controlplane.Tool(sidecar)
	}
	pod.Containers = slices.DeleteFunc(pod.Containers, func(c corev1.Container) bool { return programs[c.Name] == "" })
	for i := range pod.Containers {
		container := &pod.Containers[i]
		container.Image = container.Name
		for i, variable := range container.Env {
			if from := variable.ValueFrom; from != nil {
				container.Env[i].ValueFrom = nil
				if from.ConfigMapKeyRef != nil {
					container.Env[i].Value = config.Data[from.ConfigMapKeyRef.Key]
				}
			}
		}
	}
	// It would look for its token at the fixed path.
	driver := &pod.Containers[0]
	pod.AutomountServiceAccountToken = new(false) // The sidecars would prefer the lab's stand-in for it to their flag.
	account, err := server.ServiceAccount(ctx, deployment.Namespace, pod.ServiceAccountName)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := server.WriteKubeconfig("kubevirt-csi", account)
	if err != nil {
		return nil, err
	}
	driver.Args = append(driver.Args, "--infra-cluster-kubeconfig="+kubeconfig)
	runner := podrunner.Runner{Supervisor: k.Cluster.lab.Supervisor, Server: server.APIServer, Programs: programs}
	return runner.Start(ctx, deployment.Namespace, deployment.Name, deployment.Spec.Template)
}

// Register does what kubelet does with the node plugin's answer to NodeGetInfo.
func (k KubevirtCSI) Register(ctx context.Context, node string) error {
	l := k.Cluster.lab
	tenant, err := k.Cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	socket := "unix://" + l.Path("kubevirt-csi-node.sock")
	connection, err := grpc.NewClient(socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer connection.Close()
	plugin, err := l.Start(controlplane.Command{Name: "kubevirt-csi-node-" + node, Path: k.Peers.path("kubevirt-csi-driver"), Args: []string{
		"--endpoint=" + socket, "--node-name=" + node, "--run-controller-service=false", "--tenant-cluster-kubeconfig=" + tenant.Kubeconfig,
	}})
	if err != nil {
		return err
	}
	defer plugin.Kill()
	var info *csi.NodeGetInfoResponse
	err = plugin.Await(ctx, func(ctx context.Context) (err error) {
		info, err = csi.NewNodeClient(connection).NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
		return err
	})
	if err != nil {
		return err
	}
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
	// An entry is immutable, so the last one goes first.
	for _, drivers := range [][]storagev1.CSINodeDriver{nil, {{Name: infrav1.CSIDriverName, NodeID: info.NodeId}}} {
		if _, err := ctrl.CreateOrUpdate(ctx, tenant.Client, csiNode, func() error { csiNode.Spec.Drivers = drivers; return nil }); err != nil {
			return err
		}
	}
	return nil
}

// rewrite changes each object of a manifest, and drops those that change leaves empty.
func rewrite(manifest []byte, change func(*unstructured.Unstructured) error) (rewritten []byte, _ error) {
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		obj := &unstructured.Unstructured{}
		err := decoder.Decode(&obj.Object)
		if errors.Is(err, io.EOF) {
			return rewritten, nil
		}
		if err == nil && len(obj.Object) > 0 {
			err = change(obj)
		}
		if err == nil && len(obj.Object) > 0 {
			var text []byte
			text, err = obj.MarshalJSON()
			rewritten = append(rewritten, text...)
		}
		if err != nil {
			return nil, err
		}
	}
}
