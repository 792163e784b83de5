package volumes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/scheme"
)

// Scope says where to look.
type Scope struct {
	// Config leads to a management cluster, an infra cluster, or one that is both.
	Config *rest.Config
	// Namespace limits what is read of that cluster.
	Namespace string
	// Credentials are Secrets there that lead to more infra namespaces than the StorageBridges do.
	Credentials []client.ObjectKey
	Policy      infracluster.Policy
}

// address is an infra namespace. No credential stands for the scope's own cluster, and no namespace for the default.
type address struct {
	credential client.ObjectKey
	namespace  string
}

// Read returns what the scope's cluster has, and the infra clusters of its StorageBridges. One that cannot be read does not
// hide the others.
func Read(ctx context.Context, scope Scope) (*Inventory, error) {
	config := rest.CopyConfig(scope.Config)
	config.Timeout = infracluster.ReadTimeout
	management, err := client.New(config, client.Options{Scheme: scheme.Scheme})
	if err != nil {
		return nil, err
	}
	var (
		clusters clusterv1.ClusterList
		bridges  infrav1.StorageBridgeList
	)
	l := &Inventory{Volumes: []*Entry{}, Snapshots: []*Entry{}}
	for _, list := range []client.ObjectList{&clusters, &bridges} {
		// An infra cluster need not serve these, nor show them to a credential for volumes.
		err := management.List(ctx, list, client.InNamespace(scope.Namespace))
		if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("cluster %s: %w", config.Host, err)
		}
	}
	ids := sets.New[string]()
	for i := range clusters.Items {
		ids.Insert(clusters.Items[i].Annotations[infrav1.ClusterID])
	}

	addresses := scope.addresses(bridges.Items)
	places, errs := make([]*place, len(addresses)), make([]error, len(addresses))
	var reads sync.WaitGroup
	for i, at := range addresses {
		reads.Go(func() { places[i], errs[i] = scope.visit(ctx, management, at) })
	}
	reads.Wait()
	for i, at := range addresses {
		switch own := at.credential.Name == ""; {
		case errs[i] == nil:
			l.add(places[i], ids)
		case own && apierrors.IsNotFound(errs[i]):
			// A management cluster need not run KubeVirt.
		case own:
			l.Unread = append(l.Unread, fmt.Sprintf("cluster %s: %v", config.Host, errs[i]))
		default:
			l.Unread = append(l.Unread, fmt.Sprintf("the infra cluster of Secret %s: %v", at.credential, errs[i]))
		}
	}
	l.tidy()
	return l, nil
}

func (s Scope) addresses(bridges []infrav1.StorageBridge) []address {
	all := sets.New(address{namespace: s.Namespace})
	for _, credential := range s.Credentials {
		all.Insert(address{credential: credential})
	}
	for i := range bridges {
		switch target, pinned := controllers.VolumesTarget(&bridges[i]); {
		case pinned && target.SecretRef != nil:
			all.Insert(address{client.ObjectKey{Namespace: bridges[i].Namespace, Name: target.SecretRef.Name}, target.Namespace})
		case pinned && s.Namespace != "":
			all.Insert(address{namespace: target.Namespace})
		}
	}
	return slices.SortedFunc(maps.Keys(all), func(a, b address) int {
		return cmp.Or(cmp.Compare(a.credential.String(), b.credential.String()), cmp.Compare(a.namespace, b.namespace))
	})
}

func (s Scope) visit(ctx context.Context, management client.Reader, at address) (*place, error) {
	config, namespace := s.Config, at.namespace
	if at.credential.Name != "" {
		secret := &corev1.Secret{}
		if err := management.Get(ctx, at.credential, secret); err != nil {
			return nil, err
		}
		remote, home, err := s.Policy.Parse(secret)
		if err != nil {
			return nil, err
		}
		config, namespace = remote, cmp.Or(namespace, home)
	}
	conn, err := infracluster.Open(ctx, config, namespace)
	if err != nil {
		return nil, err
	}
	listing, err := volumes.List(ctx, conn)
	return &place{conn: conn, listing: listing}, err
}
