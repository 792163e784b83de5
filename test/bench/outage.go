package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const (
	outageLength = 5 * time.Minute
	// recoveryLimit outlasts the resync of the provisioner, which is the last thing that would take up a claim.
	recoveryLimit = 16 * time.Minute
	// claimsEachSide are made just before the outage, and as many during it.
	claimsEachSide = 102
)

// outage stops the API server of the management and infra cluster while the tenant's claims are being served.
func (b *bench) outage(ctx context.Context) (err error) {
	l, err := lab.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Stop()) }()
	cluster, err := l.CreateHostedCluster(ctx, lab.ClusterSpec{Name: "tenant"})
	if err != nil {
		return err
	}
	if err := errors.Join(cluster.AddMachine(ctx, "worker", lab.Worker{}), cluster.StartDriver(ctx), cluster.AwaitDriver(ctx)); err != nil {
		return err
	}
	tenant, err := cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	var bound stamps
	watching, stop := context.WithCancel(ctx)
	defer stop()
	err = follow(watching, tenant.Config, &corev1.PersistentVolumeClaim{}, func(claim *corev1.PersistentVolumeClaim) {
		if claim.Status.Phase == corev1.ClaimBound {
			bound.stamp(claim.Name)
		}
	}, nil)
	if err != nil {
		return err
	}
	names := numbered("claim", 2*claimsEachSide)
	add := func(names []string) error {
		return forEach(names, 1, func(name string) error { return tenant.Client.Create(ctx, lab.Claim(name, storage.Replicated)) })
	}
	if err := add(names[:claimsEachSide]); err != nil {
		return err
	}
	l.Management.Kill()
	if err := errors.Join(add(names[claimsEachSide:]), sleep(ctx, outageLength), l.Management.Start(), l.Management.AwaitReady(ctx)); err != nil {
		return err
	}
	for back := time.Now(); ; {
		if last, all := bound.last(names); all {
			b.table.add(fmt.Sprintf("From the end of a five-minute outage to the last of %d claims bound", len(names)), seconds, float64(last.Sub(back)), none, none)
			return nil
		}
		if time.Since(back) > recoveryLimit {
			return fmt.Errorf("some claims are not bound %s after the outage; set LAB_LOGS to keep the logs", recoveryLimit)
		}
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}
