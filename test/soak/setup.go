package soak

import (
	"context"
	"errors"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// Both tenants share these, so that volumes can move between them.
const (
	namespace      = "soak"
	infraNamespace = "soak-vms"
)

// pools are each tenant's MachineDeployments. The zonal one never empties, so every claim has a worker.
var pools = []struct {
	name, class string
	least, most int
}{{"zonal", storage.ZoneA, 1, 3}, {"stretched", storage.MultiZone, 0, 2}}

// tenant is a cluster, and what the soak expects of it.
type tenant struct {
	*lab.Cluster
	client     client.Client
	proxy      *proxy
	kubeconfig *credential

	// replicas is by MachineDeployment.
	replicas map[string]int32
	// classes are those that must stay the very same objects.
	classes map[string]types.UID
}

func (s *Soak) setUp(ctx context.Context, infra *lab.Infra) (err error) {
	// The lab's own manager stays for its webhook.
	if err := s.lab.Berth.Restart(ctx, "--controllers=", "--watch-filter=nothing"); err != nil {
		return err
	}
	if s.management, err = newProxy(s.lab.Management.APIServer); err != nil {
		return err
	}
	if s.infra, err = newProxy(infra.APIServer); err != nil {
		return err
	}
	access := lab.Credential{Infra: infra, Namespace: infraNamespace, Secret: client.ObjectKey{Namespace: namespace, Name: "infra"}}
	issued := &corev1.Secret{}
	if err := errors.Join(s.lab.IssueCredential(ctx, access, "manager"), s.lab.Management.Client.Get(ctx, access.Secret, issued)); err != nil {
		return err
	}
	s.infraCluster, s.issued = infra, issued.Data
	s.infraCredential = &credential{proxy: s.infra, account: client.ObjectKey{Namespace: infraNamespace, Name: "berth-manager"}, secret: "infra", key: "kubeconfig"}
	if err := errors.Join(s.issue(ctx, s.infraCredential), s.addHostile(ctx)); err != nil {
		return err
	}
	for _, name := range []string{"blue", "green"} {
		if err := s.addTenant(ctx, lab.ClusterSpec{Name: name, Namespace: namespace, Credential: &access}); err != nil {
			return err
		}
	}
	s.managers, err = startManagers(ctx, s.lab, s.management)
	return err
}

func (s *Soak) addTenant(ctx context.Context, spec lab.ClusterSpec) (err error) {
	t := &tenant{replicas: map[string]int32{}, classes: map[string]types.UID{}}
	if t.Cluster, err = s.lab.CreateHostedCluster(ctx, spec); err != nil {
		return err
	}
	// The Cluster learns its endpoint only from a manager, which must not start before the kubeconfig leads through the proxy.
	infraCluster, err := t.KubevirtCluster(ctx)
	if err != nil {
		return err
	}
	server := s.lab.Tenants.At(netip.AddrPortFrom(controlplane.Loopback, uint16(infraCluster.Spec.ControlPlaneEndpoint.Port)))
	if t.proxy, err = newProxy(server.APIServer); err != nil {
		return err
	}
	t.client, s.tenants = server.Client, append(s.tenants, t)

	admin := client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "admin"}
	t.kubeconfig = &credential{proxy: t.proxy, account: admin, secret: t.Name + "-kubeconfig", key: "value"}
	err = lab.Create(ctx, t.client, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: admin.Namespace, Name: admin.Name}}, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "soak"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: admin.Namespace, Name: admin.Name}},
	})
	err = errors.Join(err, s.issue(ctx, t.kubeconfig), server.EnableSnapshots(), t.AllowSharedFilesystems(ctx), t.StartDriver(ctx))
	for _, pool := range pools {
		name := t.Name + "-" + pool.name
		t.replicas[name] = 1
		err = errors.Join(err, t.AddDeployment(ctx, name, 1, lab.Worker{Classes: []string{pool.class}, VM: lab.OnVLAN}))
	}
	return err
}

func (s *Soak) proxies() []*proxy {
	all := []*proxy{s.management, s.infra}
	for _, t := range s.tenants {
		all = append(all, t.proxy)
	}
	return all
}

// Stop deletes the tenants, and gives the lab its manager back.
func (s *Soak) Stop(ctx context.Context) error {
	s.managers.stop()
	errs := []error{s.lab.Berth.Restart(ctx)}
	for _, t := range s.tenants {
		if cluster, err := t.Object(ctx); err == nil {
			errs = append(errs, s.lab.Management.Client.Delete(ctx, cluster))
		}
	}
	if s.hostile != nil {
		errs = append(errs, s.hostile.Delete(ctx))
	}
	for _, t := range s.tenants {
		errs = append(errs, t.Delete(ctx))
	}
	for _, p := range s.proxies() {
		if p != nil {
			p.close()
		}
	}
	return errors.Join(errs...)
}
