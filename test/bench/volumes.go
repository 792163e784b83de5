package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// turns is how often each driver serves each number of volumes. Single runs on an emulated guest vary too much.
const turns = 3

// contender is a tenant with one worker and one of the CSI drivers.
type contender struct {
	lab           *lab.Lab
	cluster       *lab.Cluster
	tenant        client.Client
	worker, class string
	// When each volume reached a step, by the name of its claim and its VolumeAttachment.
	bound, attached, detached stamps
}

// volumes has Berth and kubevirt-csi take turns in one lab, on the real KubeVirt.
func (b *bench) volumes(ctx context.Context) (err error) {
	if b.peers == "" {
		return errors.New("--kubevirt-images needs --peers")
	}
	l, err := lab.StartReal(ctx, b.real)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Stop()) }()
	ours, theirs := &contender{lab: l, worker: "ours", class: storage.Replicated}, &contender{lab: l, worker: "theirs", class: "kubevirt"}
	if err := errors.Join(ours.start(ctx, "berth"), theirs.start(ctx, lab.KubevirtCSICluster)); err != nil {
		return err
	}
	if err := errors.Join(theirs.runKubevirtCSI(ctx, lab.Peers(b.peers)), ours.runBerth(ctx)); err != nil {
		return err
	}
	for _, size := range []int{1, 20} {
		for turn := range turns {
			attach, detach := map[*contender]float64{}, map[*contender]float64{}
			for i := range 2 {
				c := []*contender{theirs, ours}[(turn+i)%2]
				if attach[c], detach[c], err = c.cycle(ctx, numbered(fmt.Sprintf("of-%d-turn-%d", size, turn), size)); err != nil {
					return fmt.Errorf("%d volumes in %s: %w", size, c.cluster.Name, err)
				}
				fmt.Fprintf(os.Stderr, "%s, %d at once: attached in %.1f s, detached in %.1f s\n", c.cluster.Name, size, attach[c]/seconds.size, detach[c]/seconds.size)
			}
			b.table.add(fmt.Sprintf("%d at once: first claim to last attached; the target is kubevirt-csi's", size), seconds, attach[ours], none, attach[theirs])
			b.table.add(fmt.Sprintf("%d at once: detach; the target is kubevirt-csi's", size), seconds, detach[ours], none, detach[theirs])
		}
	}
	return nil
}

// start does not wait for the worker.
func (c *contender) start(ctx context.Context, name string) (err error) {
	if c.cluster, err = c.lab.CreateHostedCluster(ctx, lab.ClusterSpec{Name: name}); err != nil {
		return err
	}
	tenant, err := c.cluster.AwaitTenant(ctx)
	if err != nil {
		return err
	}
	c.tenant = tenant.Client
	return errors.Join(
		c.cluster.AddMachine(ctx, c.worker, lab.RealWorker(nil)),
		follow(c.lab.Context(), tenant.Config, &corev1.PersistentVolumeClaim{}, func(claim *corev1.PersistentVolumeClaim) {
			if claim.Status.Phase == corev1.ClaimBound {
				c.bound.stamp(claim.Name)
			}
		}, nil),
		follow(c.lab.Context(), tenant.Config, &storagev1.VolumeAttachment{}, func(attachment *storagev1.VolumeAttachment) {
			if attachment.Status.Attached {
				c.attached.stamp(attachment.Name)
			}
		}, func(attachment *storagev1.VolumeAttachment) { c.detached.stamp(attachment.Name) }),
	)
}

func (c *contender) runBerth(ctx context.Context) error {
	if _, err := c.cluster.AwaitMachine(ctx, c.worker); err != nil {
		return err
	}
	return errors.Join(c.cluster.StartDriver(ctx), c.cluster.AwaitDriver(ctx))
}

func (c *contender) runKubevirtCSI(ctx context.Context, peers lab.Peers) error {
	bridge, err := c.cluster.Bridge(ctx)
	if err == nil {
		err = c.lab.Management.Client.Delete(ctx, bridge)
	}
	if err == nil {
		_, err = c.cluster.AwaitMachine(ctx, c.worker)
	}
	if err != nil {
		return err
	}
	driver := lab.KubevirtCSI{Peers: peers, Cluster: c.cluster, InfraClass: storage.Replicated, Enforcement: "allowAll: true"}
	if err := errors.Join(driver.Install(ctx), driver.Register(ctx, c.worker)); err != nil {
		return err
	}
	_, err = driver.RunController(ctx)
	return err
}

// cycle makes, attaches, detaches and deletes volumes, all at once.
func (c *contender) cycle(ctx context.Context, names []string) (attach, detach float64, err error) {
	timed := func(step *stamps, do func(name string) error) (float64, error) {
		start := time.Now()
		if err := forEach(names, len(names), do); err != nil {
			return 0, err
		}
		end, err := c.await(ctx, step, names...)
		return float64(end.Sub(start)), err
	}
	if attach, err = timed(&c.attached, func(name string) error { return c.attach(ctx, name) }); err != nil {
		return 0, 0, fmt.Errorf("attaching: %w", err)
	}
	detach, err = timed(&c.detached, func(name string) error {
		return c.tenant.Delete(ctx, &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: name}})
	})
	if err != nil {
		return 0, 0, fmt.Errorf("detaching: %w", err)
	}
	if err := c.tenant.DeleteAllOf(ctx, &corev1.PersistentVolumeClaim{}, client.InNamespace(metav1.NamespaceDefault)); err != nil {
		return 0, 0, err
	}
	// What is left to do would slow the next turn.
	return attach, detach, c.lab.Await(ctx, func(ctx context.Context) error {
		var claims corev1.PersistentVolumeClaimList
		err := c.cluster.Infra.Client.List(ctx, &claims, client.InNamespace(c.cluster.InfraNamespace))
		if err == nil && len(claims.Items) > 1 {
			err = fmt.Errorf("%d infra claims are left beside the root disk", len(claims.Items)-1)
		}
		return err
	})
}

// attach does for a pod what the scheduler and the attach/detach controller would. A real pod would add the time of a mount.
func (c *contender) attach(ctx context.Context, name string) error {
	claim := lab.Claim(name, c.class)
	claim.Annotations = map[string]string{storagehelpers.AnnSelectedNode: c.worker}
	if err := c.tenant.Create(ctx, claim); err != nil {
		return err
	}
	if _, err := c.await(ctx, &c.bound, name); err != nil {
		return err
	}
	if err := c.tenant.Get(ctx, client.ObjectKeyFromObject(claim), claim); err != nil {
		return err
	}
	return c.tenant.Create(ctx, &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.VolumeAttachmentSpec{
		Attacher: infrav1.CSIDriverName, NodeName: c.worker, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &claim.Spec.VolumeName},
	}})
}

// await returns the time of the last of the names. It looks more often than the lab would, as some of its waits are timed.
func (c *contender) await(ctx context.Context, step *stamps, names ...string) (last time.Time, err error) {
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, c.lab.Timeout, true, func(context.Context) (all bool, _ error) {
		last, all = step.last(names)
		return all, context.Cause(c.lab.Context())
	})
	return last, err
}
