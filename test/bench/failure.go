package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// failure runs in the lab, as most of the time is that of Kubernetes' own controllers.
func (b *bench) failure(ctx context.Context) (err error) {
	l, err := lab.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Stop()) }()
	cluster, err := l.CreateHostedCluster(ctx, lab.ClusterSpec{Name: "tenant"})
	if err != nil {
		return err
	}
	infra := l.Management
	err = errors.Join(hosts.AddReserved(ctx, infra.Client, "first"), hosts.AddReserved(ctx, infra.Client, "second"),
		cluster.AddMachine(ctx, "spare", lab.Worker{}), cluster.StartDriverWithStandby(ctx))
	if err != nil {
		return err
	}
	if _, err := cluster.AwaitTenant(ctx); err != nil {
		return err
	}
	leader, err := cluster.AwaitLeadingDriver(ctx, 2)
	if err != nil {
		return err
	}
	// The worst case: the CSI controller dies with the worker.
	host := leader.Spec.NodeName
	if err := runStatefulSet(ctx, cluster, host); err != nil {
		return err
	}

	died := time.Now()
	if err := infra.Platform.PowerOffHost(ctx, host); err != nil {
		return err
	}
	err = l.Await(ctx, func(ctx context.Context) error {
		next, err := cluster.AwaitLeadingDriver(ctx, 1)
		if err == nil && next.UID == leader.UID {
			err = errors.New("the CSI controller still runs")
		}
		return err
	})
	if err != nil {
		return err
	}
	b.table.add("From the death of the CSI controller's host to its standby holding the lease", seconds, float64(time.Since(died)), none, float64(30*time.Second))
	return b.fence(ctx, l, cluster, host)
}

func runStatefulSet(ctx context.Context, cluster *lab.Cluster, host string) error {
	tenant, err := cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	if err := cluster.AddMachine(ctx, "doomed", lab.Worker{Classes: []string{storage.Replicated}, VM: lab.PinnedTo(host)}); err != nil {
		return err
	}
	if _, err := cluster.AwaitMachine(ctx, "doomed"); err != nil {
		return err
	}
	err = errors.Join(cluster.AwaitDriver(ctx),
		lab.Create(ctx, tenant.Client, lab.Claim("db", storage.Replicated), lab.StatefulSet("db", "doomed", "spare")), cluster.AwaitStatefulPod(ctx, "db", "doomed"))
	if err != nil {
		return err
	}
	volume, err := cluster.Volume(ctx, "db")
	return errors.Join(err, volume.Inscribe("db"))
}

// fence taints the host once both clusters have noticed its silence.
func (b *bench) fence(ctx context.Context, l *lab.Lab, cluster *lab.Cluster, host string) error {
	tenant, err := cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	awaitTaint := func(key string) error {
		return l.Await(ctx, func(ctx context.Context) error {
			var node corev1.Node
			err := tenant.Client.Get(ctx, client.ObjectKey{Name: "doomed"}, &node)
			for _, taint := range node.Spec.Taints {
				if taint.Key == key {
					return nil
				}
			}
			return errors.Join(err, fmt.Errorf("the Node has no taint %s", key))
		})
	}
	if err := errors.Join(awaitTaint(corev1.TaintNodeUnreachable), hosts.MarkSilent(ctx, l.Management.Client, host)); err != nil {
		return err
	}
	proved := time.Now()
	if err := errors.Join(l.Management.SetOutOfService(ctx, host, true), awaitTaint(corev1.TaintNodeOutOfService)); err != nil {
		return err
	}
	b.table.add("From a dead host's taint to that of its tenant Node", seconds, float64(time.Since(proved)), none, float64(10*time.Second))
	if err := cluster.AwaitStatefulPod(ctx, "db", "spare"); err != nil {
		return err
	}
	took := time.Since(proved)
	volume, err := cluster.Volume(ctx, "db")
	if text, readErr := volume.Inscription(); text != "db" {
		return errors.Join(err, readErr, fmt.Errorf("the volume reads %q", text))
	}
	b.table.add("From that taint to a StatefulSet's pod running on another worker with its bytes", seconds, float64(took), none, float64(time.Minute))
	return nil
}
