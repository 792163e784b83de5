package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const mostClaims = 12

// claim is an application: a claim, and a ReplicaSet of one Pod that uses it.
type claim struct {
	name   string
	tenant *tenant
	// shared is true of a filesystem for several nodes.
	shared bool
	// volume is empty until the claim's name has been written on it.
	volume lab.Volume
	// recorded says that Berth has noted the claim, without which there is no failover.
	recorded bool
	// request is set while the claim moves to the other tenant.
	request *infrav1.VolumeRelocation
}

func (c *claim) written() bool { return c.volume.File != "" }

func (c *claim) disk() bool { return !c.shared }

func (c *claim) labels() client.MatchingLabels { return client.MatchingLabels{"app": c.name} }

func (c *claim) application() *appsv1.ReplicaSet {
	pod := lab.Pod(c.name, "")
	return &appsv1.ReplicaSet{ObjectMeta: pod.ObjectMeta, Spec: appsv1.ReplicaSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: c.labels()},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: c.labels()}, Spec: pod.Spec},
	}}
}

// remove deletes the application from the claim's tenant.
func (c *claim) remove(ctx context.Context) error {
	return errors.Join(client.IgnoreNotFound(c.tenant.client.Delete(ctx, c.application())), c.tenant.client.Delete(ctx, lab.Claim(c.name, "")))
}

func (s *Soak) addClaim(ctx context.Context) (string, error) {
	if len(s.claims) >= mostClaims {
		return "", nil
	}
	c, class := &claim{name: s.newName("claim"), tenant: pick(s, s.tenants)}, pick(s, []string{storage.Replicated, storage.ZoneA})
	// By count, so that a short run has one too.
	object := lab.Claim(c.name, class)
	if c.shared = len(s.claims)%3 == 1; c.shared {
		object = lab.SharedClaim(c.name, storage.Replicated)
	}
	s.claims = append(s.claims, c)
	return fmt.Sprint(c.tenant.Name, "/", c.name, " of ", *object.Spec.StorageClassName, object.Spec.AccessModes), lab.Create(ctx, c.tenant.client, object, c.application())
}

// free is true of a claim that no request and no unfinished snapshot still needs.
func (s *Soak) free(c *claim) bool {
	return c.request == nil && !slices.ContainsFunc(s.snapshots, func(taken *snapshot) bool { return taken.source == c && taken.handle == "" })
}

func (s *Soak) deleteClaim(ctx context.Context) (string, error) {
	c := pick(s, those(s.claims, s.free))
	rest := those(s.claims, func(other *claim) bool { return other != c })
	// Sample needs a disk.
	if c == nil || len(rest) < 2 || !slices.ContainsFunc(rest, (*claim).disk) {
		return "", nil
	}
	s.claims = rest
	return c.name, c.remove(ctx)
}

func (s *Soak) replacePod(ctx context.Context) (string, error) {
	c := pick(s, s.claims)
	return c.name, c.tenant.client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(metav1.NamespaceDefault), c.labels())
}

func (s *Soak) other(t *tenant) *tenant { return s.tenants[1-slices.Index(s.tenants, t)] }

func (s *Soak) relocate(ctx context.Context) (string, error) {
	c := pick(s, those(s.claims, func(c *claim) bool { return c.recorded && s.free(c) }))
	if c == nil {
		return "", nil
	}
	c.request = &infrav1.VolumeRelocation{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: s.newName("relocation")}, Spec: infrav1.VolumeRelocationSpec{
		SourceCluster: infrav1.ClusterName(c.tenant.Name), TargetCluster: infrav1.ClusterName(s.other(c.tenant).Name),
		Mode:   pick(s, []infrav1.RelocationMode{infrav1.ModeRelocate, infrav1.ModeFailover}),
		Claims: []infrav1.ClaimReference{{Namespace: metav1.NamespaceDefault, Name: c.name}},
	}}
	err := s.lab.Management.Client.Create(ctx, c.request)
	// Nothing can take a shared filesystem from a pod that runs.
	if c.request.Spec.Mode == infrav1.ModeRelocate || c.shared {
		err = errors.Join(err, c.tenant.client.Delete(ctx, c.application()))
	}
	return fmt.Sprint(c.name, " from ", c.tenant.Name, " by ", c.request.Spec.Mode, " in ", c.request.Name), err
}

func (s *Soak) followClaims(ctx context.Context) (err error) {
	for _, c := range s.claims {
		switch {
		case c.request != nil:
			err = errors.Join(err, s.followMove(ctx, c))
		case !c.recorded:
			err = errors.Join(err, s.write(ctx, c))
		}
	}
	return err
}

// write puts the claim's name on its volume as soon as it has one.
func (s *Soak) write(ctx context.Context, c *claim) error {
	volume, err := c.tenant.Volume(ctx, c.name)
	if err != nil || volume.File == "" || volume.DataVolume == nil {
		return err
	}
	tenancy, err := record.ReadTenancy(volume.DataVolume)
	c.recorded = tenancy != nil && tenancy.Use == record.UseBound
	if !c.written() {
		s.logf("%s has the volume %s", c.name, volume.DataVolume.Name)
		c.volume, err = volume, errors.Join(err, volume.Inscribe(c.name))
	}
	return err
}

// followMove starts the application in the target once its claim is there, and removes it from the source.
func (s *Soak) followMove(ctx context.Context, c *claim) error {
	management := s.lab.Management.Client
	if err := management.Get(ctx, client.ObjectKeyFromObject(c.request), c.request); err != nil || !conditions.IsTrue(c.request, "Ready") {
		return err
	}
	s.logf("%s has moved", c.name)
	err := errors.Join(c.remove(ctx), management.Delete(ctx, c.request))
	c.tenant, c.request = s.other(c.tenant), nil
	return errors.Join(err, c.tenant.client.Create(ctx, c.application()))
}
