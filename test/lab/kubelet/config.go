package kubelet

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletv1 "k8s.io/kubelet/config/v1beta1"

	"github.com/capi-berth/berth/test/image"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// BusyboxImage is on every node. It has a shell with the usual commands, and by default waits until it is stopped.
const BusyboxImage = "lab.invalid/busybox:static"

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
disable_apparmor = true
# Lets a pod that is not root, such as KubeVirt's and CDI's, open its raw volumes.
device_ownership_from_security_context = true

[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = %q
bin_dir = "/usr/lib/cni"
`

// configure writes the node's folder.
func (n *Node) configure(options Options) error {
	identity, err := options.Server.User("system:node:"+n.Name, "system:nodes")
	if err != nil {
		return err
	}
	// Enough for the node to be Ready, though no pod can use it.
	network, nameservers := `{"type": "loopback"}`, []string(nil)
	if uplink := options.Uplink; uplink != nil {
		network, nameservers = uplink.podNetwork(), []string{uplink.Gateway.String()}
	} else {
		identity.Host = "https://" + kubernetesService.String()
	}
	kubeconfig, err := controlplane.Kubeconfig(identity, "")
	if err != nil {
		return err
	}
	kubelet, err := kubeletConfig(nameservers)
	if err != nil {
		return err
	}
	cni := filepath.Join(n.dir, "cni")
	if err := os.MkdirAll(cni, 0o700); err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		"kubeconfig":        kubeconfig,
		"kubelet.json":      kubelet,
		"containerd.toml":   fmt.Appendf(nil, containerdConfig, BusyboxImage, cni),
		"cni/pods.conflist": fmt.Appendf(nil, `{"cniVersion": "0.3.1", "name": "pods", "plugins": [%s]}`, network),
	} {
		if err := os.WriteFile(filepath.Join(n.dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func kubeletConfig(nameservers []string) ([]byte, error) {
	// Lowering it needs CAP_SYS_RESOURCE, which a sandbox may lack.
	text, err := os.ReadFile("/proc/self/oom_score_adj")
	if err != nil {
		return nil, err
	}
	oomScore, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32)
	if err != nil {
		return nil, err
	}
	return json.Marshal(kubeletv1.KubeletConfiguration{
		TypeMeta:                 metav1.TypeMeta{APIVersion: kubeletv1.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"},
		ContainerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
		EnableServer:             new(false),
		HealthzPort:              new(int32(0)),
		ResolverConfig:           new(""),
		ClusterDNS:               nameservers,
		ClusterDomain:            "cluster.local",
		VolumePluginDir:          "/var/lib/kubelet/flexvolume",

		// The node shares its machine, which it must neither change nor judge.
		ProtectKernelDefaults:         true,
		MakeIPTablesUtilChains:        new(false),
		OOMScoreAdj:                   new(int32(oomScore)),
		CgroupsPerQOS:                 new(false),
		EnforceNodeAllocatable:        []string{"none"},
		FailCgroupV1:                  new(false),
		FailSwapOn:                    new(false),
		LocalStorageCapacityIsolation: new(false),
		ImageGCHighThresholdPercent:   new(int32(100)),
		EvictionHard:                  map[string]string{"memory.available": "0%"},

		// A mount waits for the next status update, and an expansion for the next sync. The first is also the timeout
		// of that update, so it cannot be much shorter.
		NodeStatusUpdateFrequency: metav1.Duration{Duration: 3 * time.Second},
		SyncFrequency:             metav1.Duration{Duration: 3 * time.Second},
	})
}

// WriteBusybox writes the archive of BusyboxImage.
func WriteBusybox(archive string) error {
	program, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	commands, err := exec.Command(program, "--list").Output()
	if err != nil {
		return err
	}
	files := image.Files{}
	for command := range strings.FieldsSeq(string(commands)) {
		files["usr/bin/"+command] = image.File{Link: "busybox"}
	}
	if err := files.Add("usr/bin/busybox", program, 0o755); err != nil {
		return err
	}
	layer, err := files.Tar()
	if err != nil {
		return err
	}
	return image.Write(archive, BusyboxImage, v1.Config{
		Env: []string{image.Path},
		Cmd: []string{"sh", "-c", "trap exit TERM; sleep inf & wait"},
	}, layer)
}
