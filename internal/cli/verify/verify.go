// Package verify is `berth verify`: it takes a volume of each class through its life in an infra cluster, with the code
// that serves tenants.
package verify

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/scratch"
	"github.com/capi-berth/berth/internal/cli/printable"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Options say what to try, and how.
type Options struct {
	Namespace string
	// Classes are the infra classes to try. With none, Bridge decides as it would for a tenant.
	Classes []string
	Bridge  infrav1.StorageBridgeSpec
	Keys    topology.Keys

	Image        string
	Memory, Size resource.Quantity

	// Timeout bounds each step but the clean-up.
	Timeout, CleanupTimeout time.Duration
	// Retries is how often a step is repeated after an error that may pass.
	Retries int
	// Parallel is how many classes are tried at a time.
	Parallel int
	// AllowLeftovers also tries storage that is retained, and that the credential cannot remove.
	AllowLeftovers bool

	Progress io.Writer
}

// idLength makes it unthinkable that two runs draw the same ID, which is all that keeps them apart.
const idLength = 8

type run struct {
	Options
	id   string
	conn *infracluster.Connection
	// snapshotsServed is false if the infra cluster has no snapshot API.
	snapshotsServed bool
	// growthUnseen says why no guest would see a volume grow, if so.
	growthUnseen error

	speaking sync.Mutex
}

// Run tries the classes and cleans up, also when ctx ends. It fails only if it could not begin, and has made nothing then.
func Run(ctx context.Context, config *rest.Config, options Options) (*Report, error) {
	// The watches must last through the clean-up.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	conn, err := scratch.Open(life, config, options.Namespace)
	if err != nil {
		return nil, err
	}
	r := &run{Options: options, id: rand.String(idLength), conn: conn}
	report := &Report{Run: r.id, Namespace: r.Namespace, Withheld: []infrav1.WithheldClass{}, Leftovers: []Leftover{}, Notes: []string{}}
	trials, err := r.prepare(ctx, report)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", config.Host, err)
	}

	r.say("run %s begins in namespace %s of cluster %s", r.id, r.Namespace, config.Host)
	r.say("it cleans up after itself; should it be killed, run: %s", r.removal(r.id))
	defer context.AfterFunc(ctx, func() { r.say("interrupted, so cleaning up; another Ctrl-C ends it at once, and leaves things behind") })()
	var group errgroup.Group
	group.SetLimit(r.Parallel)
	for _, t := range trials {
		group.Go(func() error {
			t.run(ctx)
			return nil
		})
	}
	_ = group.Wait() // A trial keeps its failures to itself, so that the others go on.

	for _, t := range trials {
		report.add(t)
	}
	return report, nil
}

func (r *run) removal(id string) string {
	return scratch.RemovalCommand(r.Namespace, id, r.snapshotsServed)
}

func (r *run) guest(nodeSelector map[string]string) scratch.Guest {
	return scratch.Guest{Image: r.Image, Memory: r.Memory, NodeSelector: nodeSelector}
}

func (r *run) say(format string, args ...any) {
	r.speaking.Lock()
	defer r.speaking.Unlock()
	fmt.Fprintln(r.Progress, time.Now().Format(time.TimeOnly), printable.Line(fmt.Sprintf(format, args...)))
}
