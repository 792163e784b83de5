package plan

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/site"
)

type cluster struct {
	objects []client.Object
	reader  *site.Reader
	budget  budget
}

// Cluster returns a source that reads a management cluster, in one namespace or all, and the infra clusters that its
// objects name. It lasts until ctx ends.
func Cluster(ctx context.Context, config *rest.Config, namespace string, policy infracluster.Policy) (Source, error) {
	objects, err := list(ctx, config, namespace)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", config.Host, err)
	}
	return &cluster{objects: objects, reader: site.NewReader(ctx, config, policy)}, nil
}

func list(ctx context.Context, config *rest.Config, namespace string) ([]client.Object, error) {
	config = rest.CopyConfig(config)
	config.Timeout = site.ReadTimeout
	reader, err := client.New(config, client.Options{Scheme: scheme.Scheme})
	if err != nil {
		return nil, err
	}
	var objects []client.Object
	for _, list := range []client.ObjectList{
		&infrav1.KubevirtMachineList{}, &infrav1.KubevirtMachineTemplateList{}, &infrav1.KubevirtClusterList{}, &infrav1.StorageBridgeList{},
		&clusterv1.MachineDeploymentList{}, &clusterv1.MachineList{}, &clusterv1.ClusterList{},
	} {
		err := reader.List(ctx, list, client.InNamespace(namespace))
		// A plan is useful before Berth or Cluster API is installed.
		if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
			return nil, err
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			objects = append(objects, item.(client.Object))
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func (c *cluster) Objects() []client.Object { return c.objects }

func (c *cluster) Describe(at site.Site) string { return c.reader.Describe(at) }

func (c *cluster) Decide(ctx context.Context, at site.Site, request topology.Request) (decision topology.Decision, notes []string, err error) {
	err = c.reader.Read(ctx, at, func(infra *infracluster.Access) (err error) {
		decision, err = topology.Decide(ctx, vms.Inventory(infra), request)
		return err
	})
	if len(decision.Denied) > 0 {
		notes = append(notes, fmt.Sprintf("some disks were left out, as the credential for %s may not %s",
			c.Describe(at), strings.Join(decision.Denied, " or ")))
	}
	return decision, notes, err
}

func (c *cluster) Classes(ctx context.Context, at site.Site, keys topology.Keys) (_ classes.Infra, notes []string, err error) {
	if c.budget.spent() {
		return classes.Infra{}, nil, errTooLarge
	}
	var found volumes.Catalog
	err = c.reader.Read(ctx, at, func(infra *infracluster.Access) (err error) {
		found, err = volumes.ReadCatalog(ctx, infra, keys)
		return err
	})
	c.budget.spend(found.Infra)
	for _, gap := range found.Gaps {
		notes = append(notes, gap.Error())
	}
	return found.Infra, notes, err
}
