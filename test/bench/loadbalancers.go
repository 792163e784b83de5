package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

const (
	balancedTenants, servicesEach = 50, 20
	// changesEach gives 200 samples of each kind, one at a time.
	changesEach = 4
)

func (b *bench) loadBalancers(ctx context.Context) error {
	return inWorld(ctx, b.provider, 0, func(ctx context.Context, w *world) error {
		// By what the infra cluster shows: a Service's address in the tenant, its ports, and a slice's backends.
		var addressed, written stamps
		err := errors.Join(
			follow(ctx, w.tenant.Config, &corev1.Service{}, func(s *corev1.Service) {
				if len(s.Status.LoadBalancer.Ingress) > 0 {
					addressed.stamp(s.Namespace + "/" + s.Name)
				}
			}, nil),
			follow(ctx, w.management.Config, &corev1.Service{}, func(s *corev1.Service) {
				if s.Spec.Type == corev1.ServiceTypeLoadBalancer && written.stamp(fmt.Sprint(s.Name, " port ", s.Spec.Ports[0].Port)) && len(s.Status.LoadBalancer.Ingress) == 0 {
					w.must(w.management.Client.Status().Patch(ctx, s.DeepCopy(), merge(`{"status":{"loadBalancer":{"ingress":[{"ip":%q}]}}}`, s.Spec.ClusterIP)))
				}
			}, nil),
			follow(ctx, w.management.Config, &discoveryv1.EndpointSlice{}, func(s *discoveryv1.EndpointSlice) {
				written.stamp(fmt.Sprint(s.Labels[discoveryv1.LabelServiceName], " backends ", len(s.Endpoints)))
			}, nil))
		if err != nil {
			return err
		}
		tenants := numbered("tenant", balancedTenants)
		if err := forEach(tenants, creators, func(name string) error { return w.addBalancedCluster(ctx, name) }); err != nil {
			return err
		}

		var (
			services []*corev1.Service
			names    []string
		)
		start := time.Now()
		for _, name := range numbered("web", servicesEach) {
			for _, tenant := range tenants {
				service := lab.LoadBalancer(name, corev1.ServiceExternalTrafficPolicyLocal)
				service.Namespace = tenant
				if err := w.tenant.Client.Create(ctx, service); err != nil {
					return err
				}
				services, names = append(services, service), append(names, tenant+"/"+name)
			}
		}
		end, err := w.awaitAll("Services to get their addresses", &addressed, names)
		if err != nil {
			return err
		}
		b.table.add("1000 LoadBalancers in 50 tenants: all have an address", seconds, float64(end.Sub(start)), none, none)
		if err := b.noteRequests(w, "1000 LoadBalancers", start); err != nil {
			return err
		}
		if err := b.changeLoadBalancers(ctx, w, services[:changesEach*balancedTenants], &written); err != nil {
			return err
		}
		return b.noteIdle(w, "1000 LoadBalancers")
	})
}

// changeLoadBalancers times each change from before the tenant's request until a watch of the infra cluster shows it.
func (b *bench) changeLoadBalancers(ctx context.Context, w *world, services []*corev1.Service, written *stamps) error {
	for _, kind := range []struct {
		what, shown string
		change      func(*corev1.Service) error
	}{
		{"a Service's", " port 8080", func(s *corev1.Service) error {
			return w.tenant.Client.Patch(ctx, s, merge(`{"spec":{"ports":[{"port":8080,"nodePort":%d}]}}`, s.Spec.Ports[0].NodePort))
		}},
		{"an endpoint's", " backends 1", func(s *corev1.Service) error {
			return w.tenant.Client.Create(ctx, &discoveryv1.EndpointSlice{
				ObjectMeta:  metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name, Labels: map[string]string{discoveryv1.LabelServiceName: s.Name}},
				AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"198.19.0.1"}, NodeName: new(s.Namespace + "-worker")}},
			})
		}},
	} {
		var lags []time.Duration
		for _, service := range services {
			start := time.Now()
			if err := kind.change(service); err != nil {
				return err
			}
			end, err := w.awaitAll(kind.what+" change", written, []string{network.InfraName(service) + kind.shown})
			if lags = append(lags, end.Sub(start)); err != nil {
				return err
			}
		}
		b.table.add("1000 LoadBalancers: from "+kind.what+" change to the infra write, p99", seconds, p99(lags), none, float64(200*time.Millisecond))
	}
	return nil
}

// addBalancedCluster makes a cluster with one ready worker.
func (w *world) addBalancedCluster(ctx context.Context, name string) error {
	kubeconfig, err := w.ownView(name)
	if err != nil {
		return err
	}
	c := w.cluster(name)
	err = c.create(ctx, kubeconfig, nil)
	if err != nil {
		return err
	}
	worker := name + "-worker"
	if err := errors.Join(w.tenant.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}), c.addMachine(ctx, worker)); err != nil {
		return err
	}
	if _, err := w.awaitAll("a worker", &w.joined, []string{worker}); err != nil {
		return err
	}
	return errors.Join(
		w.tenant.Client.Status().Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: worker}}, merge(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)),
		// No slice takes an address on loopback.
		c.Patch(ctx, &kubevirtv1.VirtualMachineInstance{ObjectMeta: c.meta(worker)}, merge(`{"status":{"interfaces":[{"name":"default","ipAddress":"198.18.0.2"}]}}`)),
		c.Patch(ctx, &infrav1.KubevirtCluster{ObjectMeta: c.meta(name)}, merge(`{"spec":{"tenantLoadBalancers":{},"isolation":{}}}`)))
}

// ownView returns a kubeconfig by which the shared API server has only one namespace's Services and EndpointSlices.
func (w *world) ownView(namespace string) ([]byte, error) {
	config, err := w.tenant.User(providerUser, "system:masters")
	if err != nil {
		return nil, err
	}
	server, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		if r.SetURL(server); r.In.URL.Path == "/api/v1/services" || r.In.URL.Path == "/apis/discovery.k8s.io/v1/endpointslices" {
			group, resource := path.Split(r.In.URL.Path)
			r.Out.URL.Path = path.Join(group, "namespaces", namespace, resource)
		}
	}, ErrorLog: log.New(io.Discard, "", 0)}
	if proxy.Transport, err = rest.TransportFor(config); err != nil {
		return nil, err
	}
	view := httptest.NewServer(proxy)
	context.AfterFunc(w.life, func() { _ = view.Config.Close() }) // Its own Close would wait for the watches.
	return controlplane.Kubeconfig(&rest.Config{Host: view.URL}, "")
}
