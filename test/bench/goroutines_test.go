package main

import (
	"context"
	"maps"
	"regexp"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
)

// withDriver is the passing cluster with a CSI driver, which brings watches of its own. The tenants' one API server has room for one.
const withDriver = "passing-0"

var createdBy = regexp.MustCompile(`\ncreated by (\S+)`)

// goroutinesBeyond counts by the function that started them. In a total, one that ends would hide one that leaks.
func (p *provider) goroutinesBeyond(ctx context.Context, known map[string]int) (map[string]int, error) {
	stacks, err := p.scrape(ctx, "/debug/pprof/goroutine?debug=2")
	counts := map[string]int{}
	for _, match := range createdBy.FindAllSubmatch(stacks, -1) {
		counts[string(match[1])]++
	}
	for starter, n := range known {
		counts[starter] -= n
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n <= 0 })
	return counts, err
}

func expectNoGoroutineLeft(ctx context.Context, g *WithT, w *world) {
	before, err := w.provider.goroutinesBeyond(ctx, nil)
	g.Expect(err).NotTo(HaveOccurred())
	added := func() (map[string]int, error) { return w.provider.goroutinesBeyond(ctx, before) }

	names := numbered("passing", 3)
	g.Expect(forEach(names, len(names), func(name string) error {
		kubeconfig, err := providerKubeconfig(w.management, name)
		if err == nil {
			_, err = w.warmCluster(ctx, name, kubeconfig)
		}
		return err
	})).To(Succeed())
	c := w.cluster(withDriver)
	g.Expect(c.enableDriver(ctx)).Error().NotTo(HaveOccurred())
	g.Eventually(func() error {
		return w.tenant.Client.Get(ctx, client.ObjectKey{Namespace: deploy.TenantNamespace, Name: deploy.NodeName}, &appsv1.DaemonSet{})
	}, time.Minute, 100*time.Millisecond).Should(Succeed())
	g.Expect(added()).NotTo(BeEmpty())

	for _, kind := range []client.Object{&infrav1.KubevirtMachine{}, &clusterv1.Machine{}, &infrav1.StorageBridge{}, &infrav1.KubevirtCluster{}, &clusterv1.Cluster{}} {
		for _, name := range names {
			g.Expect(c.DeleteAllOf(ctx, kind, client.InNamespace(name))).To(Succeed())
		}
	}
	// An idle connection closes after 90 s.
	g.Eventually(added, 3*time.Minute, time.Second).Should(BeEmpty())
}
