package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/takeover"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/site"
)

// tenantsAtOnce keeps a few tenants that do not answer from adding up their timeouts.
const tenantsAtOnce = 20

// tenant is what a tenant has of kubevirt-csi and cloud-provider-kubevirt, or why that is not known.
type tenant struct {
	client      client.Reader
	deployments appsv1.DeploymentList
	daemonSets  appsv1.DaemonSetList
	volumes     corev1.PersistentVolumeList
	err         error
}

func (e *examination) readTenants(ctx context.Context, clusters []cluster) []*tenant {
	var group errgroup.Group
	group.SetLimit(tenantsAtOnce)
	tenants := make([]*tenant, len(clusters))
	for i, c := range clusters {
		tenants[i] = &tenant{}
		group.Go(func() error { tenants[i].err = e.readTenant(ctx, c, tenants[i]); return nil })
	}
	_ = group.Wait() // Each has its own error.
	return tenants
}

func (e *examination) readTenant(ctx context.Context, c cluster, t *tenant) error {
	kubeconfig, err := secret.GetFromNamespacedName(ctx, e.client, c.ObjectKey, secret.Kubeconfig)
	if err != nil {
		return err
	}
	config, _, err := e.Policy.ParseKey(kubeconfig, secret.KubeconfigDataName)
	if err != nil {
		return err
	}
	config.Timeout = site.ReadTimeout
	if t.client, err = client.New(config, client.Options{Scheme: scheme.Scheme}); err != nil {
		return err
	}
	for _, list := range []client.ObjectList{&t.deployments, &t.daemonSets, &t.volumes} {
		if err := t.client.List(ctx, list); err != nil {
			return err
		}
	}
	return nil
}

// neighbour is a Deployment that serves a cluster, beside its Cluster or in its tenant.
type neighbour struct {
	*appsv1.Deployment
	home     client.Reader
	inTenant bool
}

func (n neighbour) String() string {
	if n.inTenant {
		return "the tenant's Deployment " + client.ObjectKeyFromObject(n).String()
	}
	return "Deployment " + client.ObjectKeyFromObject(n).String()
}

// serves goes by a label, or by a kubeconfig of the cluster under Cluster API's or Kamaji's name.
func serves(deployment *appsv1.Deployment, c cluster) bool {
	return deployment.Labels[clusterv1.ClusterNameLabel] == c.Name || slices.ContainsFunc(deployment.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Secret != nil && (v.Secret.SecretName == secret.Name(c.Name, secret.Kubeconfig) || v.Secret.SecretName == c.Name+"-admin-kubeconfig")
	})
}

func (e *examination) checkNeighbours(ctx context.Context, c cluster, t *tenant) {
	var beside appsv1.DeploymentList
	if err := errors.Join(t.err, e.client.List(ctx, &beside, client.InNamespace(c.Namespace))); err != nil {
		e.cannotTell("all that runs of kubevirt-csi and cloud-provider-kubevirt", err)
	}
	var neighbours []neighbour
	for i := range beside.Items {
		if serves(&beside.Items[i], c) {
			neighbours = append(neighbours, neighbour{&beside.Items[i], e.client, false})
		}
	}
	for i := range t.deployments.Items {
		neighbours = append(neighbours, neighbour{&t.deployments.Items[i], t.client, true})
	}
	var hasController bool
	for _, n := range neighbours {
		switch {
		case takeover.IsCloudProvider(n.Deployment):
			e.found(Warning, n.String()+" is cloud-provider-kubevirt, which would run on; with zoneAndRegionEnabled, it gives Nodes their host's zone where Berth promises none",
				"turn that off, or have Berth take over its load balancers, as their guide shows")
		case takeover.IsController(n.Deployment):
			hasController = true
			e.checkOldController(ctx, c, n)
		}
	}
	e.checkOldPlugin(t, hasController)
}

func (e *examination) checkOldController(ctx context.Context, c cluster, n neighbour) {
	old, err := takeover.ReadController(n.Deployment, func(name string) (*corev1.ConfigMap, error) {
		configMap := &corev1.ConfigMap{}
		return infracluster.OrNil(configMap, n.home.Get(ctx, client.ObjectKey{Namespace: n.Namespace, Name: name}, configMap))
	})
	var defaultClass string
	if err == nil && old.Enforcement.NeedsDefault() {
		defaultClass, err = e.defaultClass(ctx, c)
	}
	var spec []byte
	if err == nil {
		spec, err = json.Marshal(old.BridgeSpec(c.Name, defaultClass))
	}
	if err != nil {
		e.cannotTell("which StorageBridge would replace kubevirt-csi's controller, "+n.String(), err)
		return
	}
	text, remedy := n.String()+" is kubevirt-csi's controller, which would run on", "to take over from it, follow the guide with a StorageBridge of this spec"
	if !old.Enforcement.AllowAll {
		text += "; it limits the infra classes, which a StorageBridge does only with spec.include"
	}
	if n.inTenant {
		remedy += ", once you have checked its namespace and labels, which the tenant's admins could have changed"
	}
	e.found(Warning, text, remedy+": "+string(spec))
	if len(old.Enforcement.StorageSnapshotMapping) > 0 {
		e.found(Warning, n.String()+" has a storageSnapshotMapping, and Berth would pair snapshot classes with StorageClasses by their driver",
			"none, or set the StorageBridge's spec.enforcement to Propagated, which refuses any other pair")
	}
}

func (e *examination) defaultClass(ctx context.Context, c cluster) (name string, _ error) {
	err := e.reader.Read(ctx, e.onceGranted(c.parents().Default(c.Namespace)), func(infra *infracluster.Access) error {
		all, err := infra.StorageClasses().List(ctx, labels.Everything())
		if class := topology.DefaultClass(all); class != nil {
			name = class.Name
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("it allows the infra cluster's default class: %w", err)
	}
	return name, nil
}

func (e *examination) checkOldPlugin(t *tenant, hasController bool) {
	i := slices.IndexFunc(t.daemonSets.Items, func(daemonSet appsv1.DaemonSet) bool { return takeover.IsNodePlugin(&daemonSet) })
	if i < 0 {
		return
	}
	plugin := "the tenant's DaemonSet " + client.ObjectKeyFromObject(&t.daemonSets.Items[i]).String() + " is kubevirt-csi's node plugin"
	if hasController {
		e.found(Warning, plugin+", beside which a StorageBridge starts no driver", "to take over from it, delete it after the controller, also from whatever installs it")
	} else {
		e.found(Warning, plugin+", whose controller is neither there nor beside the Cluster", "to take over from it, find the controller's flags and class enforcement, and follow the guide")
	}
	var troubled tally
	for _, volume := range t.volumes.Items {
		if record.Handle(&volume) != "" && (volume.Spec.CSI.ReadOnly || len(volume.Spec.MountOptions) > 0) {
			troubled.add(volume.Name, trouble{"PersistentVolume", Warning,
				"Berth's driver would apply the readOnly or mountOptions that kubevirt-csi ignores", "make sure that the pods and the filesystem bear them"})
		}
	}
	e.report(&troubled)
}
