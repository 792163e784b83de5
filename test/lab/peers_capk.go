package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Peers is a folder with the programs that Berth takes over from, and their sources. docs/development/lab.md names its files.
type Peers string

func (p Peers) path(elem ...string) string {
	return filepath.Join(append([]string{string(p)}, elem...)...)
}

const (
	// CAPKVersion is what the lab's clusterctl calls the CAPK that it is given.
	CAPKVersion = "v0.11.0-lab"

	capkNamespace = "capk-system"
	capkSource    = "cluster-api-provider-kubevirt"
	criSocket     = "unix:///run/containerd/containerd.sock"
)

// CAPK is the real cluster-api-provider-kubevirt, in a lab that was started without Berth.
type CAPK struct {
	// Management is the lab's management cluster, for an installed Berth to run in.
	Management *ManagementCluster

	lab     *Lab
	peers   Peers
	manager *controlplane.Manager
}

// OfferCAPK lets the release's clusterctl install CAPK in the lab's management cluster.
func (l *Lab) OfferCAPK(ctx context.Context, peers Peers, release *Release) (*CAPK, error) {
	rendered, err := renderComponents(peers.path(capkSource))
	if err != nil {
		return nil, err
	}
	components, err := rendered.AsYaml()
	if err != nil {
		return nil, err
	}
	metadata, err := os.ReadFile(peers.path(capkSource, "metadata.yaml"))
	if err != nil {
		return nil, err
	}
	folder := filepath.Join("operator", "infrastructure-kubevirt", CAPKVersion)
	url, err := l.WriteFile(filepath.Join(folder, "infrastructure-components.yaml"), components)
	if err == nil {
		_, err = l.WriteFile(filepath.Join(folder, "metadata.yaml"), metadata)
	}
	return &CAPK{Management: &ManagementCluster{APIServer: l.Management.APIServer, lab: l, release: release}, lab: l, peers: peers}, errors.Join(err,
		release.configureClusterctl(ctx, l, repository{"kubevirt", "InfrastructureProvider", url}), l.Management.InstallCRDs(certManagerCRDs), l.takeInventory(ctx))
}

// takeInventory tells clusterctl of the lab's Cluster API, which it would otherwise install again.
func (l *Lab) takeInventory(ctx context.Context) error {
	module, version, err := clusterAPIModule(ctx)
	if err != nil {
		return err
	}
	crd, err := os.ReadFile(filepath.Join(module, "cmd", "clusterctl", "config", "manifest", "clusterctl-api.yaml"))
	if err != nil {
		return err
	}
	core := fmt.Sprintf(`{apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3, kind: Provider, metadata: {namespace: capi-system, name: cluster-api},
  providerName: cluster-api, type: CoreProvider, version: %s}`, version)
	return l.Await(ctx, func(ctx context.Context) error {
		return testenv.Apply(ctx, l.Management.Client, append(crd, "\n---\n"+core...))
	})
}

// Sync does what a kubelet and cert-manager would: it runs CAPK if and only if its Deployment has a replica, with that one's
// account and flags.
func (c *CAPK) Sync(ctx context.Context) error {
	if c.manager != nil {
		c.manager.Stop()
		c.manager = nil
	}
	server := c.lab.Management
	deployment, err := find[appsv1.Deployment](ctx, server.Client, capkNamespace, "capk-controller-manager")
	if deployment == nil || ptr.Deref(deployment.Spec.Replicas, 1) == 0 {
		return err
	}
	pod := deployment.Spec.Template.Spec
	account, err := server.ServiceAccount(ctx, capkNamespace, pod.ServiceAccountName)
	if err != nil {
		return err
	}
	kubeconfig, err := server.WriteKubeconfig("capk", account)
	if err != nil {
		return err
	}
	// Outside a Pod it would not know the namespace of its lease.
	args := slices.DeleteFunc(pod.Containers[0].Args, func(arg string) bool { return arg == "--leader-elect" })
	manager, err := c.lab.NewManager(controlplane.Command{Name: "capk", Path: c.peers.path("capk-manager"), Args: args, Env: []string{"KUBECONFIG=" + kubeconfig}})
	if err != nil {
		return err
	}
	if err := manager.Start(ctx); err != nil {
		return err
	}
	c.manager = manager
	webhooks := &admissionv1.ValidatingWebhookConfiguration{}
	if err := server.Client.Get(ctx, client.ObjectKey{Name: "capk-validating-webhook-configuration"}, webhooks); err != nil {
		return err
	}
	redirect(webhooks, manager)
	return server.Client.Update(ctx, webhooks)
}

// CreateCluster applies one of CAPK's own flavours, with a control plane machine and some workers, and does not wait. It turns
// the bootstrap check off, for which CAPK would dial each guest.
func (c *CAPK) CreateCluster(ctx context.Context, spec ClusterSpec, file string, workers int) (*Cluster, error) {
	manifest, err := c.Management.release.Clusterctl(ctx, c.lab.Management.APIServer,
		[]string{"NODE_VM_IMAGE_TEMPLATE=registry.invalid/node", "CRI_PATH=" + criSocket},
		"generate", "cluster", spec.Name, "--from="+c.peers.path(capkSource, "templates", file), "--target-namespace="+spec.namespace(),
		"--kubernetes-version="+kubernetesVersion, "--control-plane-machine-count=1", fmt.Sprint("--worker-machine-count=", workers))
	if err == nil {
		manifest, err = rewrite(manifest, func(obj *unstructured.Unstructured) error {
			switch obj.GetKind() {
			case "KubevirtMachineTemplate":
				return unstructured.SetNestedField(obj.Object, "none", "spec", "template", "spec", "virtualMachineBootstrapCheck", "checkStrategy")
			case "KubeadmConfigTemplate":
				// Its releases leave nodeRegistration empty, of which the lab's Cluster API can make no KubeadmConfig.
				return unstructured.SetNestedField(obj.Object, criSocket, "spec", "template", "spec", "joinConfiguration", "nodeRegistration", "criSocket")
			}
			return nil
		})
	}
	if err := errors.Join(err, ensureNamespace(ctx, c.lab.Management.Client, spec.namespace())); err != nil {
		return nil, err
	}
	// The API server takes a moment to find CAPK's webhook.
	return c.lab.Cluster(spec), c.lab.Await(ctx, func(ctx context.Context) error {
		return kubectlApply(ctx, c.lab.Management.APIServer, spec.namespace(), manifest)
	})
}

func kubectlApply(ctx context.Context, server *controlplane.APIServer, namespace string, manifest []byte) error {
	cmd := exec.CommandContext(ctx, controlplane.Tool("kubectl"), "apply", "--namespace="+namespace, "--filename=-")
	cmd.Env, cmd.Stdin = []string{"KUBECONFIG=" + server.Kubeconfig, "HOME=" + filepath.Dir(server.Kubeconfig)}, bytes.NewReader(manifest)
	_, err := controlplane.Output(cmd)
	return err
}
