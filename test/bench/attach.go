package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

const (
	attachVMs     = 10
	attachVolumes = 100
)

func (b *bench) attach(ctx context.Context) error {
	return inWorld(ctx, b.provider, b.boot, func(ctx context.Context, w *world) error {
		plugs, err := w.playHotplug(ctx)
		if err != nil {
			return err
		}
		c, err := w.addCluster(ctx, "tenant", nil)
		if err != nil {
			return err
		}
		vms := numbered("worker", attachVMs)
		if _, err := w.provision(ctx, c, vms); err != nil {
			return err
		}
		pod, owner, err := w.runDriver(ctx, c)
		if err != nil {
			return err
		}
		ids := numbered("pvc", 1+attachVolumes)
		if err := forEach(ids, creators, func(id string) error { return c.addVolume(ctx, owner, id) }); err != nil {
			return err
		}
		added, err := w.publish(ctx, pod, plugs, ids, vms)
		if err != nil {
			return err
		}
		b.table.add("Time that the bridge adds to an attach, p99 of 100 at once over 10 VMs", seconds, p99(added), none, float64(200*time.Millisecond))

		var controller, sidecars, programs float64
		for name, process := range pod.Containers {
			peak, peakErr := process.PeakMemory()
			program, err := process.ProgramMemory()
			if err := errors.Join(peakErr, err); err != nil {
				return err
			}
			if programs += program; name == "controller" {
				controller = peak
			} else {
				sidecars += peak
			}
		}
		b.table.add("A tenant's CSI controller after that: peak memory", mebibytes, controller, none, none)
		b.table.add("Its four idle sidecars together: peak memory", mebibytes, sidecars, none, none)
		b.table.add("The programs' own pages among both, which tenants on one node share", mebibytes, programs, none, none)
		return nil
	})
}

// enableDriver gives the bridge an image, without which it installs no driver.
func (c cluster) enableDriver(ctx context.Context) (*infrav1.StorageBridge, error) {
	bridge := &infrav1.StorageBridge{ObjectMeta: c.meta(c.name)}
	return bridge, c.Patch(ctx, bridge, merge(`{"spec":{"driver":{"image":%q}}}`, lab.DriverImage))
}

// runDriver runs the Deployment that the bridge makes.
func (w *world) runDriver(ctx context.Context, c cluster) (pod *podrunner.Pod, owner volumes.Owner, err error) {
	bridge, err := c.enableDriver(ctx)
	if err != nil {
		return nil, owner, err
	}
	deployment := &appsv1.Deployment{ObjectMeta: deploy.Driver{Bridge: bridge}.Meta()}
	if err := w.await("the driver's Deployment", func() bool { return c.Get(ctx, client.ObjectKeyFromObject(deployment), deployment) == nil }); err != nil {
		return nil, owner, err
	}
	if pod, err = lab.DriverRunner(w.Supervisor, w.management).Start(ctx, c.namespace, deployment.Name, deployment.Spec.Template); err != nil {
		return nil, owner, err
	}
	return pod, volumes.OwnerOf(bridge), pod.AwaitReady(ctx)
}

// addVolume makes what CreateVolume and CDI would have left.
func (c cluster) addVolume(ctx context.Context, owner volumes.Owner, id string) error {
	claim := lab.Claim(id, storage.Replicated)
	claim.ObjectMeta = metav1.ObjectMeta{Namespace: c.namespace, Name: id, Labels: owner.Labels()}
	dv := &cdiv1.DataVolume{ObjectMeta: *claim.ObjectMeta.DeepCopy(), Spec: cdiv1.DataVolumeSpec{
		Source:  &cdiv1.DataVolumeSource{Blank: &cdiv1.DataVolumeBlankImage{}},
		Storage: &cdiv1.StorageSpec{StorageClassName: claim.Spec.StorageClassName, Resources: claim.Spec.Resources},
	}}
	record.Volume{Size: claim.Spec.Resources.Requests.Storage().Value(), Anywhere: true}.Write(dv)
	if err := lab.Create(ctx, c, dv, claim); err != nil {
		return err
	}
	return errors.Join(
		c.Status().Patch(ctx, dv, merge(`{"status":{"phase":%q}}`, cdiv1.Succeeded)),
		c.Status().Patch(ctx, claim, merge(`{"status":{"phase":%q}}`, corev1.ClaimBound)),
	)
}

// publish attaches the first volume to warm the controller up, and then all others at once. It returns how much of each of
// those calls was not KubeVirt's.
func (w *world) publish(ctx context.Context, pod *podrunner.Pod, plugs *hotplug, ids, vms []string) ([]time.Duration, error) {
	conn, err := grpc.NewClient("unix://"+filepath.Join(pod.VolumePath("socket"), "csi.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	err = w.await("the controller's lease", func() bool {
		probe, _ := csi.NewIdentityClient(conn).Probe(ctx, &csi.ProbeRequest{})
		return probe.GetReady().GetValue()
	})
	if err != nil {
		return nil, err
	}
	added, errs := make([]time.Duration, len(ids)), make([]error, len(ids))
	call := func(i int) {
		start := time.Now()
		_, errs[i] = csi.NewControllerClient(conn).ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
			VolumeId: ids[i], NodeId: fmt.Sprint(pod.Namespace, "/", vms[i%len(vms)]),
			VolumeCapability: &csi.VolumeCapability{
				AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
				AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			},
		})
		added[i] = time.Since(start) - plugs.took(ids[i])
	}
	call(0)
	if err := w.awaitQuiet(); err != nil {
		return nil, err
	}
	var calls sync.WaitGroup
	for i := 1; i < len(ids); i++ {
		calls.Go(func() { call(i) })
	}
	calls.Wait()
	return slices.Delete(added, 0, 1), errors.Join(errs...)
}
