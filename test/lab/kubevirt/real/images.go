package real

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/image"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt"
)

//go:embed disks.sh
var disksScript string

// NodeImageURL is where CDI can import the node image, a disk of 2Gi with cloud-init, containerd, kubeadm and kubelet.
// It has Berth's image, kubelet.BusyboxImage and those of Options.Flannel. Its pods must use the host's network, unless the
// guest runs AwaitCNI.
var NodeImageURL = "http://" + Gateway.String() + "/node.qcow2"

// AwaitCNI takes away the guest's placeholder for a CNI, so that its Node is not ready until a real one is installed.
const AwaitCNI = "rm /etc/cni/net.d/none.conflist"

func archivesIn(dir string) (archives []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".tar" {
			archives = append(archives, filepath.Join(dir, entry.Name()))
		}
	}
	if err == nil && len(archives) == 0 {
		err = fmt.Errorf("%s has no image archive that ends in .tar", dir)
	}
	return archives, err
}

// buildImages makes the node image, and returns the archives of the images that the lab itself adds to its hosts.
func (p *Platform) buildImages(ctx context.Context) ([]string, error) {
	dir := p.supervisor.Path("images")
	berth, busybox, smallGuest := testenv.Path("bin", "berth-lab-image.tar"), filepath.Join(dir, "busybox.tar"), filepath.Join(dir, "small.tar")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	if err := kubelet.WriteBusybox(busybox); err != nil {
		return nil, err
	}
	disks := exec.CommandContext(ctx, "unshare", "--mount", "--pid", "--kill-child", "--mount-proc",
		"bash", "-c", disksScript, "disks.sh", testenv.Path(".tools", "guest-root"), dir, berth, busybox)
	if p.options.Flannel != "" {
		flannel, err := archivesIn(p.options.Flannel)
		if err != nil {
			return nil, err
		}
		disks.Args = append(disks.Args, flannel...)
	}
	if _, err := controlplane.Output(disks); err != nil {
		return nil, fmt.Errorf("making the guests' disks: %w", err)
	}
	if err := writeImage(smallGuest, kubevirt.SmallGuestImage, "disk/disk.img", filepath.Join(dir, "small.img")); err != nil {
		return nil, err
	}
	archives := []string{berth, smallGuest}
	// The sidecars are the programs that the other lab runs as processes, under the names that a StorageBridge asks for.
	controller := deploy.Driver{Bridge: &infrav1.StorageBridge{}}.Deployment(deploy.Wiring{})
	for _, sidecar := range controller.Spec.Template.Spec.Containers[1:] {
		archive := filepath.Join(dir, sidecar.Name+".tar")
		if err := writeImage(archive, sidecar.Image, sidecar.Name, controlplane.Tool(sidecar.Name)); err != nil {
			return nil, err
		}
		archives = append(archives, archive)
	}
	return archives, nil
}

// writeImage writes an image of one file, which is also its entry point.
func writeImage(archive, name, path, source string) error {
	files := image.Files{}
	if err := files.Add(path, source, 0o755); err != nil {
		return err
	}
	layer, err := files.Tar()
	if err != nil {
		return err
	}
	return image.Write(archive, name, v1.Config{Entrypoint: []string{"/" + path}}, layer)
}

func (p *Platform) serveNodeImage() error {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(Gateway, 80).String())
	if err != nil {
		return err
	}
	context.AfterFunc(p.life, func() { listener.Close() })
	p.background("the node image's server", func(context.Context) error {
		return http.Serve(listener, http.FileServer(http.Dir(p.supervisor.Path("images"))))
	})
	return nil
}
