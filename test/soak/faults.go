package soak

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// step is a fault, or something that a user does.
type step struct {
	name   string
	weight int
	// do returns what it chose to act on, or "" if nothing was fit for it.
	do func(*Soak, context.Context) (string, error)
}

// The faults that restart a process are rarer, as they cost seconds.
var faults = []step{
	{"kill the leading manager", 3, handOver((*controlplane.Process).Kill)},
	{"hand the lead over", 3, handOver((*controlplane.Process).Stop)},
	{"kill a CSI controller", 4, (*Soak).killDriver},
	{"kill an API server", 1, (*Soak).killServer},
	{"rotate a credential", 3, (*Soak).rotate},
	throughAnyProxy("down", func(p *proxy, _ time.Duration) mischief { p.cut(); return down }),
	throughAnyProxy("slow", func(p *proxy, while time.Duration) mischief { p.holdWatches(while); return slow(while / 3) }),
	throughAnyProxy("409", always(answering(http.StatusConflict, metav1.StatusReasonConflict))),
	throughAnyProxy("429", always(answering(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests))),
	throughAnyProxy("500", always(answering(http.StatusInternalServerError, metav1.StatusReasonInternalError))),
	throughAnyProxy("lost replies", always(losingReplies)),
	throughAnyProxy("expired watches", func(p *proxy, _ time.Duration) mischief { p.cut(); return expiringWatches() }),
	throughProxy(func(s *Soak) *proxy { return s.infra }, "lost hot-plug races", always(losingRaces)),
}

func always(m mischief) func(*proxy, time.Duration) mischief {
	return func(*proxy, time.Duration) mischief { return m }
}

func throughAnyProxy(name string, begin func(*proxy, time.Duration) mischief) step {
	// The infra cluster counts twice, as it has the data.
	return throughProxy(func(s *Soak) *proxy { return pick(s, append(s.proxies(), s.infra)) }, name, begin)
}

func throughProxy(choose func(*Soak) *proxy, name string, begin func(*proxy, time.Duration) mischief) step {
	return step{name, 6, func(s *Soak, _ context.Context) (string, error) {
		p, while := choose(s), time.Duration(500+s.random.IntN(2500))*time.Millisecond
		if s.struck[name] == nil {
			s.struck[name] = new(atomic.Int64)
		}
		p.during(while, s.struck[name], begin(p, while))
		return p.server.Name + " for " + while.String(), nil
	}}
}

func handOver(end func(*controlplane.Process)) func(*Soak, context.Context) (string, error) {
	return func(s *Soak, ctx context.Context) (string, error) { return s.managers.endLeader(ctx, end) }
}

// killDriver starts the containers again at once. A kubelet's back-off would soon leave the driver down for the whole soak.
func (s *Soak) killDriver(ctx context.Context) (string, error) {
	t := pick(s, s.tenants)
	pods, err := t.DriverPods(ctx)
	if err != nil || len(pods) == 0 {
		return "", err
	}
	for _, process := range pods[0].Local.Containers {
		process.Kill()
	}
	return t.Name, s.reviveDrivers(ctx)
}

func (s *Soak) reviveDrivers(ctx context.Context) (err error) {
	for _, t := range s.tenants {
		pods, listErr := t.DriverPods(ctx)
		err = errors.Join(err, listErr)
		for _, pod := range pods {
			for _, process := range pod.Local.Containers {
				err = errors.Join(err, process.Start())
			}
		}
	}
	return err
}

func (s *Soak) killServer(ctx context.Context) (string, error) {
	server := pick(s, s.proxies()).server
	server.Kill()
	if err := server.Start(); err != nil {
		return "", err
	}
	return server.Name, server.AwaitReady(ctx)
}

func (s *Soak) rotate(ctx context.Context) (string, error) {
	t := pick(s, s.tenants)
	switch s.random.IntN(4) {
	case 0:
		return "the infra credential", s.issue(ctx, s.infraCredential)
	case 1:
		return "the kubeconfig of " + t.Name, s.issue(ctx, t.kubeconfig)
	case 2:
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: deploy.TenantNamespace, Name: deploy.ControllerName}}
		return "the driver's account in " + t.Name, client.IgnoreNotFound(t.client.Delete(ctx, account))
	}
	return "the infra account of " + t.Name + "'s driver",
		s.infra.server.Client.DeleteAllOf(ctx, &corev1.ServiceAccount{}, client.InNamespace(infraNamespace), client.MatchingLabels{infrav1.BridgeLabel: t.Name})
}

// credential is a kubeconfig in the management cluster that leads through a proxy.
type credential struct {
	proxy *proxy
	// account is on the proxy's server.
	account     client.ObjectKey
	secret, key string
	token       string
}

// issue stores a new token, and revokes the last one.
func (s *Soak) issue(ctx context.Context, c *credential) error {
	config, err := c.proxy.server.ServiceAccount(ctx, c.account.Namespace, c.account.Name)
	if err != nil {
		return err
	}
	config.Host = "https://" + c.proxy.address.String()
	kubeconfig, err := controlplane.Kubeconfig(config, c.account.Namespace)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: c.secret}}
	patch := client.MergeFrom(secret.DeepCopy())
	secret.Data = map[string][]byte{c.key: kubeconfig}
	if err := s.lab.Management.Client.Patch(ctx, secret, patch); err != nil {
		return err
	}
	if c.token != "" {
		c.proxy.revoked.Store(c.token, true)
		c.proxy.cut()
	}
	c.token = config.BearerToken
	return nil
}
