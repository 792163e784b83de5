// Package deploy renders the objects that run one tenant's CSI driver, in all three clusters. It makes no request.
package deploy

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
)

const (
	// TenantNamespace exists in every tenant, and admits privileged and critical pods.
	TenantNamespace = metav1.NamespaceSystem
	// ControllerName names the controller's ServiceAccount in the tenant, and its roles.
	ControllerName = "berth-csi-controller"
)

// Driver is one tenant's CSI driver.
type Driver struct {
	Bridge    *infrav1.StorageBridge
	ClusterID string
	// DefaultImage serves where the bridge names none.
	DefaultImage string
	Sidecars     Sidecars
	// Revision is noted on the Deployment and the DaemonSet. It restarts no pod.
	Revision string
}

// Labels returns the labels of every object of the driver.
func (d Driver) Labels() map[string]string {
	return map[string]string{infrav1.BridgeLabel: d.Bridge.Spec.ClusterName, "app.kubernetes.io/managed-by": "berth"}
}

// HasImages is false while there is no image for one of Berth's own containers.
func (d Driver) HasImages() bool {
	return d.image(d.Bridge.Spec.Driver.Controller) != "" && d.image(d.Bridge.Spec.Driver.Node) != ""
}

func (d Driver) image(container infrav1.Container) string {
	return cmp.Or(container.Image, d.Bridge.Spec.Driver.Image, d.DefaultImage)
}

// resources defaults to requests alone. Memory grows with the tenant's volumes, so any default limit would fail somebody.
func resources(container infrav1.Container) corev1.ResourceRequirements {
	if container.Resources != nil {
		return *container.Resources
	}
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi"),
	}}
}

func fromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}}}
}

// ControllerAccess returns the controller's account in the tenant, with its permissions.
func (d Driver) ControllerAccess() []client.Object {
	meta := metav1.ObjectMeta{Namespace: TenantNamespace, Name: ControllerName, Labels: d.Labels()}
	return account(meta, controller.TenantRules(), append(sidecarRules(), controller.TenantClusterRules()...))
}

// NodePlugin returns the tenant's CSIDriver, and the node plugin with its account.
func (d Driver) NodePlugin() []client.Object {
	// As kubevirt-csi has it, so that a takeover changes nothing for existing volumes.
	csiDriver := &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: infrav1.CSIDriverName, Labels: d.Labels()},
		Spec: storagev1.CSIDriverSpec{
			AttachRequired: new(true), PodInfoOnMount: new(true), FSGroupPolicy: new(storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy),
		},
	}
	return append(account(metav1.ObjectMeta{Namespace: TenantNamespace, Name: NodeName, Labels: d.Labels()}, nil, nodeRules()), csiDriver, d.daemonSet())
}

func (d Driver) daemonSet() *appsv1.DaemonSet {
	spec := d.Bridge.Spec.Driver
	daemonSet := NodeDaemonSet(NodeOptions{Namespace: TenantNamespace, Image: d.image(spec.Node), Resources: resources(spec.Node), KubeletDir: spec.KubeletDir})
	daemonSet.Labels = labels.Merge(daemonSet.Labels, d.Labels())
	metav1.SetMetaDataAnnotation(&daemonSet.ObjectMeta, infrav1.RevisionAnnotation, d.Revision)
	return daemonSet
}

// InfraAccountName names the controller's ServiceAccount and roles in the infra cluster. The ID alone would not do: it is an
// annotation, which a Cluster in another namespace can copy.
func (d Driver) InfraAccountName() string {
	return fmt.Sprintf("berth-csi-%.10x", sha256.Sum256([]byte(d.Bridge.Namespace+"/"+d.Bridge.Spec.ClusterName+"/"+d.ClusterID)))
}

// InfraAccess returns an account of the controller in the infra cluster, with or without its cluster-wide reads, and with
// those of its optional rules that are given.
func (d Driver) InfraAccess(namespace string, clusterWide bool, optional ...rbacv1.PolicyRule) []client.Object {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: d.InfraAccountName(), Labels: labels.Merge(d.Labels(), labels.Set{
		clusterv1.ClusterNameLabel: d.Bridge.Spec.ClusterName, infrav1.ClusterID: d.ClusterID,
	})}
	rules := append(controller.EssentialInfraRules(), optional...)
	if !clusterWide {
		return account(meta, rules, nil)
	}
	return account(meta, rules, controller.InfraClusterRules())
}
