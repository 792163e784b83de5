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
	"github.com/capi-berth/berth/cloudprovider"
	"github.com/capi-berth/berth/cloudprovider/catalog"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/classes"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/topology"
)

type cluster struct {
	objects []client.Object
	survey  *cloudprovider.Survey
}

// Cluster returns a source that reads a management cluster, in one namespace or all, and the infra clusters that its
// objects name. It lasts until ctx ends.
func Cluster(ctx context.Context, config *rest.Config, namespace string, policy cloudprovider.Policy) (Source, error) {
	objects, err := list(ctx, config, namespace)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", config.Host, err)
	}
	return &cluster{objects: objects, survey: cloudprovider.NewSurvey(ctx, config, policy)}, nil
}

func list(ctx context.Context, config *rest.Config, namespace string) ([]client.Object, error) {
	config = rest.CopyConfig(config)
	config.Timeout = cloudprovider.SurveyPatience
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

func (c *cluster) Describe(site Site) string { return c.survey.Describe(site.Namespace, site.target()) }

func (c *cluster) read(ctx context.Context, site Site, use func(*cloudprovider.Infra) error) error {
	return c.survey.Read(ctx, site.Namespace, site.target(), use)
}

func (s Site) target() cloudprovider.Target {
	return cloudprovider.Target{SecretRef: s.SecretRef, Namespace: s.InfraNamespace}
}

func (c *cluster) Decide(ctx context.Context, site Site, request topology.Request) (decision topology.Decision, notes []string, err error) {
	err = c.read(ctx, site, func(infra *cloudprovider.Infra) (err error) {
		decision, err = topology.Decide(ctx, vms.Inventory(infra), request)
		return err
	})
	if len(decision.Denied) > 0 {
		notes = append(notes, fmt.Sprintf("some disks were left out, as the credential for %s may not %s",
			c.Describe(site), strings.Join(decision.Denied, " or ")))
	}
	return decision, notes, err
}

func (c *cluster) Classes(ctx context.Context, site Site) (_ classes.Infra, notes []string, err error) {
	var found catalog.Catalog
	err = c.read(ctx, site, func(infra *cloudprovider.Infra) (err error) {
		found, err = catalog.Read(ctx, infra, topology.Keys{})
		return err
	})
	for _, gap := range found.Gaps {
		notes = append(notes, gap.Error())
	}
	return found.Infra, notes, err
}
