package machine

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/netconfig"
	"github.com/capi-berth/berth/internal/safely"
)

// +kubebuilder:rbac:groups=ipam.cluster.x-k8s.io,resources=ipaddressclaims,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=ipam.cluster.x-k8s.io,resources=ipaddresses,verbs=get
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines/finalizers,verbs=update

// claimAddresses returns the static addresses by interface. It makes every claim before it waits for any.
func (p *pass) claimAddresses(ctx context.Context) (map[string][]netconfig.Address, error) {
	addresses := map[string][]netconfig.Address{}
	var errs []error
	for i, static := range p.machine.Spec.Network.Static {
		for j, pool := range static.Pools {
			// By position, as an interface's name need not be a valid object name.
			address, err := p.claimAddress(ctx, fmt.Sprintf("%s-%d-%d", p.machine.Name, i, j), pool)
			addresses[static.Interface], errs = append(addresses[static.Interface], address), append(errs, err)
		}
	}
	return addresses, errors.Join(errs...)
}

func (p *pass) claimAddress(ctx context.Context, name string, pool ipamv1.IPPoolReference) (netconfig.Address, error) {
	claim, err := p.ensureClaim(ctx, name, pool)
	if err != nil {
		return netconfig.Address{}, fmt.Errorf("IPAddressClaim %s: %w", name, err)
	}
	if claim.Status.AddressRef.Name == "" {
		state := "check that the pool exists and that its IPAM provider runs"
		if ready := meta.FindStatusCondition(claim.Status.Conditions, clusterv1.ReadyCondition); ready != nil && ready.Message != "" {
			state = ready.Message
		}
		return netconfig.Address{}, problem.Waiting(infrav1.ReasonWaitingForIPAddress,
			"waiting for %s %s to answer IPAddressClaim %s: %s", pool.Kind, pool.Name, name, state)
	}
	allocated := &ipamv1.IPAddress{}
	if err := p.Live.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: claim.Status.AddressRef.Name}, allocated); err != nil {
		return netconfig.Address{}, fmt.Errorf("reading the address of IPAddressClaim %s: %w", name, err)
	}
	address, err := netconfig.FromIPAM(allocated.Spec)
	if err != nil {
		return address, problem.Unwatched(infrav1.ReasonInvalidNetwork, "IPAddress %s: %v", allocated.Name, err)
	}
	return address, nil
}

func (p *pass) ensureClaim(ctx context.Context, name string, pool ipamv1.IPPoolReference) (*ipamv1.IPAddressClaim, error) {
	key, claim := client.ObjectKey{Namespace: p.machine.Namespace, Name: name}, &ipamv1.IPAddressClaim{}
	switch err := p.Live.Get(ctx, key, claim); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, err
	case !metav1.IsControlledBy(claim, p.machine):
		return nil, problem.Unwatched(infrav1.ReasonNameTaken, "it belongs to someone else; give this machine another name, or have the owner remove it")
	default:
		return claim, nil
	}

	claim.ObjectMeta = metav1.ObjectMeta{
		Namespace:  key.Namespace,
		Name:       key.Name,
		Labels:     map[string]string{clusterv1.ClusterNameLabel: p.Cluster.Name, infrav1.MachineNameLabel: p.machine.Name},
		Finalizers: []string{infrav1.IPAddressClaimFinalizer},
	}
	if filter, ok := p.machine.Labels[clusterv1.WatchLabel]; ok {
		claim.Labels[clusterv1.WatchLabel] = filter
	}
	claim.Spec = ipamv1.IPAddressClaimSpec{ClusterName: p.Cluster.Name, PoolRef: pool}
	if err := controllerutil.SetControllerReference(p.machine, claim, p.Client.Scheme()); err != nil {
		return nil, err
	}
	return claim, p.Client.Create(ctx, claim)
}

// releaseAddresses gives back the addresses of a machine whose VM is gone.
func (p *pass) releaseAddresses(ctx context.Context) error {
	// The cache could miss a claim just made. It serves where the spec has none, for those of an earlier spec.
	var reader client.Reader = p.Client
	if len(p.machine.Spec.Network.Static) > 0 {
		reader = p.Live
	}
	var claims ipamv1.IPAddressClaimList
	if err := reader.List(ctx, &claims, client.InNamespace(p.machine.Namespace), client.MatchingLabels{infrav1.MachineNameLabel: p.machine.Name}); err != nil {
		return fmt.Errorf("listing IPAddressClaims: %w", err)
	}
	for i := range claims.Items {
		claim := &claims.Items[i]
		err := safely.Patch(ctx, p.Client, claim, func() { controllerutil.RemoveFinalizer(claim, infrav1.IPAddressClaimFinalizer) })
		if err == nil {
			err = p.Client.Delete(ctx, claim, client.Preconditions{UID: &claim.UID})
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("releasing IPAddressClaim %s: %w", claim.Name, err)
		}
	}
	return nil
}
