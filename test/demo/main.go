// Demo shows Berth's main job in the lab. `make demo` and `make lab` run it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// demo is what the steps share.
type demo struct {
	lab     *lab.Lab
	cluster *lab.Cluster
}

type step struct {
	title string
	run   func(*demo, context.Context) error
}

var steps = []step{
	{"Starting a management cluster with Cluster API, Berth and a simulated KubeVirt", (*demo).startLab},
	{"Applying `clusterctl generate cluster demo` from templates/cluster-template-" + flavor + ".yaml", (*demo).createCluster},
	{"Booting the first control plane machine", (*demo).awaitAPIServer},
	{"Waiting for Cluster API to connect, which it tries every 30 seconds, and for the other machines", (*demo).awaitMachines},
	{"Each Node has the labels that its disks make certain", (*demo).showMachines},
	{"The tenant has the infra classes that can follow a migrating VM", (*demo).showClasses},
	{"Starting the tenant's CSI driver, and a Pod with a claim of the default class", (*demo).attachVolume},
	{"A Service of type LoadBalancer gets an address from the infra cluster, and the workers as backends", (*demo).balance},
	{"Scaling a deployment of migratable workers from 0 to 2", (*demo).scale},
	{"Attaching a claim to one of them, and running `kubectl drain` on its host", (*demo).drain},
}

var stay = step{"The lab is up until you press Ctrl-C", (*demo).stay}

func main() {
	// Not the global set, which libraries add to.
	flags := flag.NewFlagSet("demo", flag.ExitOnError)
	staying := flags.Bool("stay", false, "Keep the lab running after the demo")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.
	if *staying {
		steps = append(steps, stay)
	}

	// A closed pipe must not kill the demo before it has cleaned up. Sockets raise this signal too, so it ends nothing.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	start, d := time.Now(), &demo{}
	announce := func(title string) { fmt.Printf("[%3.0fs] %s\n", time.Since(start).Seconds(), title) }
	defer func() {
		if d.lab != nil {
			announce("Stopping the lab")
			err = errors.Join(err, d.lab.Stop())
		}
	}()
	for _, s := range steps {
		announce(s.title)
		if err := s.run(d, ctx); err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return fmt.Errorf("%w\nTo keep the logs, run again with %s=FOLDER", err, controlplane.KeepLogsVariable)
		}
	}
	return nil
}

func (d *demo) startLab(ctx context.Context) (err error) {
	d.lab, err = lab.Start(ctx)
	return err
}

func (d *demo) stay(ctx context.Context) error {
	tenant, err := d.cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	if err := d.lab.ServeUsers(ctx); err != nil {
		return err
	}
	printTable([][]string{
		{"Management and infra cluster", "export KUBECONFIG=" + d.lab.Management.Kubeconfig},
		{"Tenant cluster", "export KUBECONFIG=" + tenant.Kubeconfig},
		{"kubectl, clusterctl and berth", "export PATH=" + controlplane.Tool("") + ":" + filepath.Dir(lab.Binary()) + ":$PATH"},
		{"Logs", d.lab.Path("logs")},
	})
	select {
	case <-ctx.Done():
		return nil
	case <-d.lab.Context().Done():
		return context.Cause(d.lab.Context())
	}
}
