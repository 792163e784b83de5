package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/site"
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

// Read returns what the scope's cluster has, and the infra clusters of its StorageBridges. One that cannot be read does not
// hide the others.
func Read(ctx context.Context, scope Scope) (*Inventory, error) {
	config := rest.CopyConfig(scope.Config)
	config.Timeout = site.ReadTimeout
	management, err := client.New(config, client.Options{Scheme: scheme.Scheme})
	if err != nil {
		return nil, err
	}
	var (
		clusters clusterv1.ClusterList
		bridges  infrav1.StorageBridgeList
	)
	inv := &Inventory{Volumes: []*Entry{}, Snapshots: []*Entry{}}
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

	sites := scope.sites(bridges.Items)
	places, errs := make([]*place, len(sites)), make([]error, len(sites))
	var reads sync.WaitGroup
	for i, at := range sites {
		reads.Go(func() { places[i], errs[i] = scope.visit(ctx, management, at) })
	}
	reads.Wait()
	for i, at := range sites {
		switch own := at.SecretRef == nil; {
		case errs[i] == nil:
			inv.add(places[i], ids)
		case own && apierrors.IsNotFound(errs[i]):
			// A management cluster need not run KubeVirt.
		case own:
			inv.Unread = append(inv.Unread, fmt.Sprintf("cluster %s: %v", config.Host, errs[i]))
		default:
			inv.Unread = append(inv.Unread, fmt.Sprintf("the infra cluster of Secret %s: %v", at.Credential(), errs[i]))
		}
	}
	inv.tidy()
	return inv, nil
}

// sites returns each infra namespace once. Without a credential, no namespace stands for all.
func (s Scope) sites(bridges []infrav1.StorageBridge) []site.Site {
	all := []site.Site{{Object: &metav1.ObjectMeta{}, Target: infracluster.Target{Namespace: s.Namespace}}}
	for _, secret := range s.Credentials {
		all = append(all, site.Site{Object: &metav1.ObjectMeta{Namespace: secret.Namespace}, Target: infracluster.Target{SecretRef: &corev1.ObjectReference{Name: secret.Name}}})
	}
	for i := range bridges {
		if at, pinned := site.OfVolumes(&bridges[i]); pinned && (at.SecretRef != nil || s.Namespace != "") {
			all = append(all, at)
		}
	}
	compare := func(a, b site.Site) int {
		return cmp.Or(cmp.Compare(a.Credential(), b.Credential()), cmp.Compare(a.Namespace, b.Namespace))
	}
	slices.SortStableFunc(all, compare)
	return slices.CompactFunc(all, func(a, b site.Site) bool { return compare(a, b) == 0 })
}

func (s Scope) visit(ctx context.Context, management client.Reader, at site.Site) (*place, error) {
	config, namespace := s.Config, at.Namespace
	if at.SecretRef != nil {
		secret := &corev1.Secret{}
		if err := management.Get(ctx, infracluster.SecretName(at.Object.GetNamespace(), at.SecretRef), secret); err != nil {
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
	bounded, cancel := context.WithTimeout(ctx, site.ReadTimeout)
	defer cancel()
	if err := conn.Wait(bounded, func(infra *infracluster.Access) (string, error) { return "", at.Verify(bounded, infra) }); err != nil {
		return nil, err
	}
	listing, err := volumes.List(ctx, conn)
	return &place{conn: conn, listing: listing}, err
}
