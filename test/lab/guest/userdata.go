package guest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// kubeadm is what the userdata asks of kubeadm.
type kubeadm struct {
	endpoint     netip.AddrPort
	controlPlane bool
	taints       []corev1.Taint
	// Only control plane machines get the authorities.
	authority, etcdAuthority controlplane.Authority
	// init is set for the first control plane machine, and discovery for the others.
	init      *initialization
	discovery discovery
	// networkAtEveryBoot is a setting of cloud-init's own, in the userdata or in a file that it writes.
	networkAtEveryBoot bool
}

type initialization struct {
	name          string
	configuration string
}

type discovery struct {
	APIServerEndpoint string   `json:"apiServerEndpoint"`
	Token             string   `json:"token"`
	CACertHashes      []string `json:"caCertHashes"`
}

// document has the fields that matter here of kubeadm's ClusterConfiguration, InitConfiguration and JoinConfiguration.
type document struct {
	Kind                 string    `json:"kind"`
	ClusterName          string    `json:"clusterName"`
	KubernetesVersion    string    `json:"kubernetesVersion"`
	ControlPlaneEndpoint string    `json:"controlPlaneEndpoint"`
	ControlPlane         *struct{} `json:"controlPlane"`
	Discovery            struct {
		BootstrapToken discovery `json:"bootstrapToken"`
	} `json:"discovery"`
	NodeRegistration struct {
		Taints []corev1.Taint `json:"taints"`
	} `json:"nodeRegistration"`
}

func readUserdata(ctx context.Context, infra client.Reader, vmi *kubevirtv1.VirtualMachineInstance) (*kubeadm, error) {
	name := userdataSecret(vmi)
	if name == "" {
		return nil, errors.New("the VM has no cloud-init volume with a userdata Secret")
	}
	secret := &corev1.Secret{}
	if err := infra.Get(ctx, client.ObjectKey{Namespace: vmi.Namespace, Name: name}, secret); err != nil {
		return nil, err
	}
	for _, key := range []string{"userdata", "userData"} {
		if data, found := secret.Data[key]; found {
			return parseUserdata(data)
		}
	}
	return nil, fmt.Errorf("the Secret %s has no key that KubeVirt reads", name)
}

func userdataSecret(vmi *kubevirtv1.VirtualMachineInstance) string {
	for _, volume := range vmi.Spec.Volumes {
		if name := virt.UserDataSecret(volume); name != "" {
			return name
		}
	}
	return ""
}

// parseUserdata reads the cloud-config that Cluster API's kubeadm bootstrap provider writes.
func parseUserdata(data []byte) (*kubeadm, error) {
	var cloudConfig struct {
		Files []struct{ Path, Content string } `json:"write_files"`
	}
	if err := yaml.Unmarshal(data, &cloudConfig); err != nil {
		return nil, fmt.Errorf("the userdata is not a cloud-config: %w", err)
	}
	files := map[string]string{}
	everyBoot := updatesNetworkAtBoot(string(data))
	for _, file := range cloudConfig.Files {
		files[file.Path] = file.Content
		everyBoot = everyBoot || strings.HasPrefix(file.Path, "/etc/cloud/cloud.cfg.d/") && updatesNetworkAtBoot(file.Content)
	}

	authority := func(path string) controlplane.Authority {
		return controlplane.Authority{Cert: []byte(files[path+".crt"]), Key: []byte(files[path+".key"])}
	}
	config := &kubeadm{authority: authority("/etc/kubernetes/pki/ca"), etcdAuthority: authority("/etc/kubernetes/pki/etcd/ca"), networkAtEveryBoot: everyBoot}
	var endpoint string
	for text := range strings.SplitSeq(files["/run/kubeadm/kubeadm.yaml"]+files["/run/kubeadm/kubeadm-join-config.yaml"], "---\n") {
		var doc document
		if err := yaml.Unmarshal([]byte(text), &doc); err != nil {
			return nil, fmt.Errorf("reading kubeadm's configuration: %w", err)
		}
		switch doc.Kind {
		case "ClusterConfiguration":
			endpoint = doc.ControlPlaneEndpoint
			config.init = &initialization{name: doc.ClusterName, configuration: text}
		case "InitConfiguration":
			config.controlPlane, config.taints = true, doc.NodeRegistration.Taints
		case "JoinConfiguration":
			config.controlPlane, config.taints = doc.ControlPlane != nil, doc.NodeRegistration.Taints
			config.discovery = doc.Discovery.BootstrapToken
			endpoint = config.discovery.APIServerEndpoint
		}
	}
	if config.controlPlane && config.taints == nil {
		config.taints = []corev1.Taint{{Key: controlPlaneRole, Effect: corev1.TaintEffectNoSchedule}}
	}

	var err error
	if config.endpoint, err = netip.ParseAddrPort(endpoint); err != nil || !config.endpoint.Addr().IsLoopback() {
		return nil, fmt.Errorf("the lab needs kubeadm userdata with a loopback control plane endpoint, not %q", endpoint)
	}
	return config, nil
}

// verify fails where `kubeadm join` would: on another cluster's CA, or a token that this cluster does not have.
func (d discovery) verify(ctx context.Context, tenant *Tenant) error {
	certificates, err := cert.ParseCertsPEM(tenant.Authority.Cert)
	if err != nil {
		return err
	}
	if !slices.Contains(d.CACertHashes, fmt.Sprintf("sha256:%x", sha256.Sum256(certificates[0].RawSubjectPublicKeyInfo))) {
		return fmt.Errorf("the CA at %s does not match the userdata's caCertHashes", d.APIServerEndpoint)
	}
	id, value, _ := strings.Cut(d.Token, ".")
	token := &corev1.Secret{}
	if err := tenant.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "bootstrap-token-" + id}, token); err != nil {
		return err
	}
	if string(token.Data["token-secret"]) != value {
		return fmt.Errorf("bootstrap token %s is wrong", id)
	}
	return nil
}
