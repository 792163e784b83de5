package plan

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/classes"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/topology"
)

// patience is how long a plan waits for one cluster to answer.
const patience = 30 * time.Second

// cluster reaches infra clusters the way the controllers do, so that the same credentials meet the same refusals.
type cluster struct {
	host      string
	objects   []client.Object
	connector *cloudprovider.Connector
	// changes gets an item whenever something that was read changes.
	changes workqueue.TypedRateLimitingInterface[reconcile.Request]
	// silent holds the clusters that outlasted our patience, which are not waited for again.
	silent map[string]bool
}

// Cluster returns a source that reads a management cluster, in one namespace or all, and the infra clusters that its
// objects name. It lasts until ctx ends.
func Cluster(ctx context.Context, config *rest.Config, namespace string, policy cloudprovider.Policy) (Source, error) {
	objects, err := list(ctx, config, namespace)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", config.Host, err)
	}
	c := &cluster{
		host: config.Host, objects: objects, silent: map[string]bool{},
		connector: cloudprovider.NewPool(ctx, config, policy).Connector(),
		changes:   workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]()),
	}
	context.AfterFunc(ctx, c.changes.ShutDown)
	return c, c.connector.Start(ctx, c.changes)
}

func list(ctx context.Context, config *rest.Config, namespace string) ([]client.Object, error) {
	config = rest.CopyConfig(config)
	config.Timeout = patience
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

func (c *cluster) Describe(site Site) string {
	if site.SecretRef == nil {
		return "cluster " + c.host
	}
	return "Secret " + qualified(cmp.Or(site.SecretRef.Namespace, site.Namespace), site.SecretRef.Name)
}

// read calls use until everything that it reads has been listed.
func (c *cluster) read(ctx context.Context, site Site, use func(*cloudprovider.Infra) error) error {
	name := c.Describe(site)
	// One key for each site keeps its connection open for the whole plan.
	key := types.NamespacedName{Namespace: cmp.Or(site.Namespace, metav1.NamespaceDefault), Name: name + " " + site.InfraNamespace}
	deadline := time.Now().Add(patience)
	for {
		infra, err := c.connector.Connect(ctx, key, cloudprovider.Target{SecretRef: site.SecretRef, Namespace: site.InfraNamespace})
		if err == nil {
			err = use(infra)
		}
		if p := problem.As(err); p == nil || p.Reason != infrav1.ReasonConnecting {
			return err
		}
		if c.silent[name] = c.silent[name] || !time.Now().Before(deadline); c.silent[name] {
			return fmt.Errorf("no answer in %s: %s", patience, err.Error())
		}
		c.changes.AddAfter(reconcile.Request{NamespacedName: key}, time.Until(deadline))
		item, stopped := c.changes.Get()
		if stopped {
			return ctx.Err()
		}
		c.changes.Done(item)
	}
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

func (c *cluster) Classes(ctx context.Context, site Site) (found classes.Infra, notes []string, err error) {
	err = c.read(ctx, site, func(infra *cloudprovider.Infra) error {
		storageClasses, err := infra.StorageClasses().List(ctx, labels.Everything())
		if err != nil {
			return err
		}
		profiles, profilesErr := infra.StorageProfiles().List(ctx, labels.Everything())
		hosts, hostsErr := infra.Hosts().List(ctx, labels.Everything())
		notes = nil
		for _, err := range []error{profilesErr, hostsErr} {
			if cloudprovider.IsUnreadable(err) {
				notes = append(notes, err.Error())
			} else if err != nil {
				return err
			}
		}
		found = classes.Infra{Classes: values(storageClasses), Profiles: values(profiles)}
		for _, host := range hosts {
			found.Hosts = append(found.Hosts, host.Labels)
		}
		return nil
	})
	return found, notes, err
}
