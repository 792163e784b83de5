package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// provider is the binary under test. Its only flags keep it on loopback.
type provider struct {
	*controlplane.Manager
	diagnostics netip.AddrPort
	scraper     *http.Client
}

func (w *world) startProvider(ctx context.Context, command []string) (p *provider, err error) {
	kubeconfig, err := providerKubeconfig(w.management, "")
	if err != nil {
		return nil, err
	}
	file, err := w.WriteFile("provider.kubeconfig", kubeconfig)
	if err != nil {
		return nil, err
	}
	p = &provider{}
	p.Manager, err = w.NewManager(controlplane.Command{Name: "provider", Path: command[0], Args: command[1:], Env: []string{"KUBECONFIG=" + file}})
	if err != nil {
		return nil, err
	}
	if p.diagnostics, err = controlplane.FreeAddress(controlplane.Loopback); err != nil {
		return nil, err
	}
	if p.scraper, err = w.newScraper(ctx); err != nil {
		return nil, err
	}
	return p, p.Start(ctx, "--diagnostics-address="+p.diagnostics.String())
}

// providerKubeconfig has every permission, so that any provider can use it.
func providerKubeconfig(server *controlplane.APIServer, namespace string) ([]byte, error) {
	config, err := server.User(providerUser, "system:masters")
	if err != nil {
		return nil, err
	}
	return controlplane.Kubeconfig(config, namespace)
}

func (w *world) newScraper(ctx context.Context) (*http.Client, error) {
	name := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "scraper"}
	err := lab.Create(ctx, w.management.Client, &corev1.ServiceAccount{ObjectMeta: name}, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: name.Namespace, Name: name.Name}},
	})
	if err != nil {
		return nil, err
	}
	account, err := w.management.ServiceAccount(ctx, name.Namespace, name.Name)
	if err != nil {
		return nil, err
	}
	// The diagnostics server signs its own certificate.
	return rest.HTTPClientFor(&rest.Config{BearerToken: account.BearerToken, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
}

func (p *provider) scrape(ctx context.Context, path string) ([]byte, error) {
	// A manager is ready before its diagnostics server listens. The floor has none, so this cannot be part of the start.
	if err := p.Await(ctx, controlplane.Answers(p.scraper, "https://"+p.diagnostics.String()+"/metrics")); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+p.diagnostics.String()+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := p.scraper.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the provider answers %s with %s: %s", path, response.Status, bytes.TrimSpace(body))
	}
	return body, err
}

const liveHeapProfile = "heap?gc=1"

// liveHeap returns the bytes in use after a garbage collection.
func (p *provider) liveHeap(ctx context.Context) (float64, error) {
	// The first collection only sets pooled buffers aside.
	if _, err := p.scrape(ctx, "/debug/pprof/"+liveHeapProfile); err != nil {
		return 0, err
	}
	return p.figure(ctx, "/debug/pprof/"+liveHeapProfile+"&debug=1", `# HeapAlloc = (\d+)`)
}

func (p *provider) figure(ctx context.Context, path, pattern string) (float64, error) {
	body, err := p.scrape(ctx, path)
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(pattern).FindSubmatch(body)
	if match == nil {
		return 0, fmt.Errorf("the provider's %s has no %s", path, pattern)
	}
	return strconv.ParseFloat(string(match[1]), 64)
}
