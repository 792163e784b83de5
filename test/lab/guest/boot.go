package guest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/rules/rootdisk"
)

const retryInterval = 500 * time.Millisecond

// Only a guest that is shut down tells its tenant. One that crashes or loses its host just falls silent.
var (
	errPowerOff = errors.New("the VM has stopped")
	errLost     = errors.New("the VM is lost")
)

type guest struct {
	infra   client.Reader
	tenants *Tenants
	disks   *rootDisks
	vmi     atomic.Pointer[kubevirtv1.VirtualMachineInstance]
	wake    chan struct{}
}

func newGuest(vmi *kubevirtv1.VirtualMachineInstance, infra client.Reader, tenants *Tenants, disks *rootDisks) *guest {
	g := &guest{infra: infra, tenants: tenants, disks: disks, wake: make(chan struct{}, 1)}
	g.observe(vmi)
	return g
}

func (g *guest) observe(vmi *kubevirtv1.VirtualMachineInstance) {
	g.vmi.Store(vmi)
	g.poke()
}

func (g *guest) poke() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

func (g *guest) hostname() string {
	vmi := g.vmi.Load()
	name, _, _ := strings.Cut(vmi.Name, ".")
	return cmp.Or(vmi.Spec.Hostname, name)
}

// run is the guest's life from power on to power off.
func (g *guest) run(ctx context.Context) {
	var (
		config *kubeadm
		tenant *Tenant
	)
	if !persist(ctx, "cloud-init", func() (err error) { config, err = readUserdata(ctx, g.infra, g.vmi.Load()); return err }) {
		return
	}
	if !persist(ctx, "network", func() error { return g.connect(ctx, config) }) {
		return
	}
	if !persist(ctx, "kubeadm", func() (err error) { tenant, err = g.join(ctx, config); return err }) {
		return
	}
	if config.controlPlane {
		defer tenant.release(g.hostname())
		if !persist(ctx, "etcd", func() error { return tenant.etcd.serve(ctx, g.hostname(), config.etcdAuthority) }) {
			return
		}
		// KubeadmControlPlane does not watch Pods, so they come before the Node, which it does notice.
		if !persist(ctx, "static pods", func() error { return g.startControlPlane(ctx, tenant) }) {
			return
		}
	}
	k := &kubelet{guest: g, tenant: tenant}
	if persist(ctx, "kubelet", func() error { return k.register(ctx, config) }) {
		k.run(ctx)
	}
}

// persist repeats a step until it succeeds, and reports false if the guest stopped first.
func persist(ctx context.Context, step string, attempt func() error) bool {
	var last string
	return wait.PollUntilContextCancel(ctx, retryInterval, true, func(context.Context) (bool, error) {
		err := attempt()
		if err != nil && err.Error() != last {
			last = err.Error()
			ctrl.LoggerFrom(ctx).Info("Waiting", "step", step, "reason", last)
		}
		return err == nil, nil
	}) == nil
}

func (g *guest) connect(ctx context.Context, config *kubeadm) error {
	vmi := g.vmi.Load()
	networkData, err := readNetworkData(ctx, g.infra, vmi)
	if err != nil {
		return err
	}
	return g.disks.connect(vmi, networkData, config.networkAtEveryBoot)
}

// join does what `kubeadm init` or `kubeadm join` would. A guest whose root disk has been through it before only boots.
func (g *guest) join(ctx context.Context, config *kubeadm) (tenant *Tenant, err error) {
	tenant = g.tenants.At(config.endpoint)
	if config.init != nil && (tenant == nil || !bytes.Equal(tenant.Authority.Cert, config.authority.Cert)) {
		if tenant, err = g.tenants.Start(ctx, config.init.name, config.endpoint, config.authority); err != nil {
			return nil, err
		}
	}
	if tenant == nil {
		return nil, fmt.Errorf("no API server at %s", config.endpoint)
	}
	before, joined := tenant.joined.Load(g.hostname())
	if before == g.rootDisk() {
		return tenant, nil
	}
	if joined {
		if err := g.tryBlank(ctx, config, tenant); err != nil {
			// cloud-init runs kubeadm once.
			ctrl.LoggerFrom(ctx).Info("Cannot join again with a blank root disk", "reason", err.Error())
			<-ctx.Done()
			return nil, err
		}
	}

	if config.init != nil {
		err = client.IgnoreAlreadyExists(tenant.Client.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kubeadm-config"},
			Data:       map[string]string{"ClusterConfiguration": config.init.configuration},
		}))
	} else {
		err = config.discovery.verify(ctx, tenant)
	}
	if err != nil {
		return nil, err
	}
	if config.controlPlane {
		tenant.etcd.add(g.hostname())
	}
	tenant.joined.Store(g.hostname(), g.rootDisk())
	return tenant, nil
}

// rootDisk names the contents of the guest's root disk, which last only as long as the VMI unless the disk is persistent.
func (g *guest) rootDisk() string {
	vmi := g.vmi.Load()
	if root := rootdisk.Of(&vmi.Spec); rootdisk.Persistent(root) {
		return root.Name
	}
	return string(vmi.UID)
}

// tryBlank fails where kubeadm would for a guest that has forgotten its first join.
func (g *guest) tryBlank(ctx context.Context, config *kubeadm, tenant *Tenant) error {
	if config.controlPlane {
		return errors.New("its etcd member has lost its data")
	}
	var node corev1.Node
	if err := tenant.Client.Get(ctx, client.ObjectKey{Name: g.hostname()}, &node); client.IgnoreNotFound(err) != nil {
		return err
	}
	if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return errors.New("a Node of its name is Ready")
	}
	return config.discovery.verify(ctx, tenant)
}

// startControlPlane makes the mirror Pods of a control plane Node. One set of real processes stands behind all of them.
func (g *guest) startControlPlane(ctx context.Context, tenant *Tenant) error {
	if err := tenant.hold(ctx, g.hostname()); err != nil {
		return err
	}
	for _, component := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace:   metav1.NamespaceSystem,
				Name:        component + "-" + g.hostname(),
				Labels:      map[string]string{"tier": "control-plane", "component": component},
				Annotations: map[string]string{corev1.MirrorPodAnnotationKey: component},
			},
			Spec: corev1.PodSpec{
				NodeName:    g.hostname(),
				HostNetwork: true,
				Containers:  []corev1.Container{{Name: component, Image: component}},
				Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			},
		}
		if _, err := ctrl.CreateOrUpdate(ctx, tenant.Client, pod, func() error { return nil }); err != nil {
			return err
		}
		if err := startPod(ctx, tenant.Client, pod); err != nil {
			return err
		}
	}
	return nil
}
