package real

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// startStorage runs the simulator's backends, and gives each a node plugin on every host.
func (p *Platform) startStorage(ctx context.Context) error {
	if err := storage.Install(ctx, p.client); err != nil {
		return err
	}
	mgr, events, err := sim.NewManager(p.life, p.server.Config)
	if err != nil {
		return err
	}
	p.volumes = &volumes{open: map[string]*volume{}}
	p.driver = &storage.Driver{Client: mgr.GetClient(), Live: p.client, Events: events, Dir: p.supervisor.Path("volumes"), Devices: p.volumes}
	if err := os.Mkdir(p.driver.Dir, 0o700); err != nil {
		return err
	}
	if err := p.driver.Setup(mgr); err != nil {
		return err
	}
	p.background("the storage backends", mgr.Start)

	var drivers storagev1.CSIDriverList
	if err := p.client.List(ctx, &drivers); err != nil {
		return err
	}
	nodes, err := hosts.List(ctx, p.client)
	for _, host := range nodes {
		for _, driver := range drivers.Items {
			p.background("a node plugin", nodePlugin{provisioner: driver.Name, host: p.nodes[host.Name], backends: p.driver, volumes: p.volumes}.serve)
		}
	}
	return err
}

// VolumeFile returns the sparse file that holds the disk of a bound claim.
func (p *Platform) VolumeFile(ctx context.Context, key client.ObjectKey) (string, error) {
	file, err := p.driver.File(ctx, key)
	if err != nil {
		return "", err
	}
	var claim corev1.PersistentVolumeClaim
	if err := p.client.Get(ctx, key, &claim); err != nil || *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		return file, err
	}
	filesystem, err := p.volumes.use(ctx, file, true)
	if err != nil {
		return "", err
	}
	return filesystem.image(), nil
}

// FailProvisioning makes new volumes of a class fail with the message, until the returned function is called.
func (p *Platform) FailProvisioning(class, message string) (mend func()) {
	return p.driver.Fail(class, message)
}
