package controlplane

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/scheme"
)

// ServiceRange holds the cluster IPs of every server on loopback, so that dialling a Service never leaves the machine.
const ServiceRange = "127.96.0.0/12"

// Options configure an API server. Only Name is required.
type Options struct {
	// Name is the prefix of its data in etcd, and of its files and logs. A second server of that name finds the first's objects.
	Name string
	// Address defaults to a free port on 127.0.0.1. One outside loopback must be the first of a /16, with port 443. That
	// is then the Service range, so real Pods find the server without kube-proxy.
	Address netip.AddrPort
	// Authority signs the serving certificate and is trusted for clients. The default is a new one.
	Authority Authority
	// Args come after the usual flags.
	Args []string
}

// APIServer is a kube-apiserver with RBAC, ServiceAccount tokens and the aggregation layer.
type APIServer struct {
	*Process
	Name      string
	Address   netip.AddrPort
	Authority Authority

	// Client, Config and the file at Kubeconfig have every permission. Client has no cache.
	Client     client.WithWatch
	Config     *rest.Config
	Kubeconfig string

	supervisor *Supervisor
}

// StartAPIServer starts an API server on this store and waits until it is ready.
func (e *Etcd) StartAPIServer(ctx context.Context, options Options) (*APIServer, error) {
	a := &APIServer{Name: options.Name, Address: options.Address, Authority: options.Authority, supervisor: e.supervisor}
	if err := a.prepare(); err != nil {
		return nil, fmt.Errorf("preparing API server %s: %w", a.Name, err)
	}
	var err error
	a.Process, err = e.supervisor.Start(Command{
		Name: a.Name + "-apiserver",
		Path: Tool("kube-apiserver"),
		Args: append(a.flags(e.url), options.Args...),
		Env:  e.supervisor.ToolEnv,
	})
	if err != nil {
		return nil, err
	}
	if err := a.AwaitReady(ctx); err != nil {
		a.Kill()
		return nil, err
	}
	return a, nil
}

// AwaitReady waits until the server is ready, as after a restart.
func (a *APIServer) AwaitReady(ctx context.Context) error {
	httpClient, err := rest.HTTPClientFor(a.Config)
	if err != nil {
		return err
	}
	return a.Await(ctx, Answers(httpClient, a.Config.Host+"/readyz"))
}

func (a *APIServer) path(name string) string { return a.supervisor.Path(a.Name, name) }

func (a *APIServer) prepare() (err error) {
	if !a.Address.IsValid() {
		if a.Address, err = FreeAddress(Loopback); err != nil {
			return err
		}
	}
	if a.Authority.Cert == nil {
		if a.Authority, err = NewAuthority(a.Name); err != nil {
			return err
		}
	}
	if err := a.writeKeys(); err != nil {
		return err
	}
	if a.Config, err = a.User("lab-admin", "system:masters"); err != nil {
		return err
	}
	if a.Kubeconfig, err = a.WriteKubeconfig("admin", a.Config); err != nil {
		return err
	}
	a.Client, err = client.NewWithWatch(a.Config, client.Options{Scheme: scheme.Scheme})
	return err
}

// Services returns the range of its cluster IPs.
func (a *APIServer) Services() netip.Prefix {
	if a.Address.Addr().IsLoopback() {
		return netip.MustParsePrefix(ServiceRange)
	}
	return netip.PrefixFrom(a.Address.Addr(), 16).Masked()
}

func (a *APIServer) writeKeys() error {
	serving, err := a.Authority.Serving(a.Address.Addr().String(), a.Services().Addr().Next().String(), "kubernetes.default.svc")
	if err != nil {
		return err
	}
	proxyAuthority, err := NewAuthority("front-proxy")
	if err != nil {
		return err
	}
	proxy, err := proxyAuthority.Client("front-proxy-client")
	if err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		"ca.crt": a.Authority.Cert, "ca.key": a.Authority.Key, "serving.crt": serving.Cert, "serving.key": serving.Key,
		"proxy-ca.crt": proxyAuthority.Cert, "proxy.crt": proxy.Cert, "proxy.key": proxy.Key,
	} {
		if _, err := a.supervisor.WriteFile(filepath.Join(a.Name, name), data); err != nil {
			return err
		}
	}
	_, _, err = keyutil.LoadOrGenerateKeyFile(a.path("sa.key"))
	return err
}

func (a *APIServer) flags(etcd string) []string {
	return []string{
		"--etcd-servers=" + etcd,
		"--etcd-prefix=/" + a.Name,
		"--bind-address=" + a.Address.Addr().String(),
		"--advertise-address=" + a.Address.Addr().String(),
		fmt.Sprint("--secure-port=", a.Address.Port()),
		"--tls-cert-file=" + a.path("serving.crt"),
		"--tls-private-key-file=" + a.path("serving.key"),
		"--client-ca-file=" + a.path("ca.crt"),
		"--authorization-mode=Node,RBAC",
		// The strictest clusters check who may set an owner reference, so Berth's RBAC must hold there.
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--allow-privileged",
		"--service-cluster-ip-range=" + a.Services().String(),
		"--enable-bootstrap-token-auth",
		// Endpoints may not hold loopback addresses.
		"--endpoint-reconciler-type=none",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + a.path("sa.key"),
		"--service-account-signing-key-file=" + a.path("sa.key"),
		"--requestheader-client-ca-file=" + a.path("proxy-ca.crt"),
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + a.path("proxy.crt"),
		"--proxy-client-key-file=" + a.path("proxy.key"),
		// A simulated Node's IP address must never be dialled, so only this kind is, and only with loopback in it.
		"--kubelet-preferred-address-types=InternalDNS",
		"--enable-priority-and-fairness=false",
		"--shutdown-watch-termination-grace-period=1s",
		"--profiling=false",
	}
}
