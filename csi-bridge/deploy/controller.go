package deploy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
)

// Sidecars are the images for bridges that name none. An empty one stands for that of DefaultSidecars.
type Sidecars struct{ Provisioner, Attacher, Resizer, Snapshotter string }

// DefaultSidecars are of the versions that the tests run, from test/go.mod.
var DefaultSidecars = Sidecars{
	Provisioner: "registry.k8s.io/sig-storage/csi-provisioner:v6.3.0",
	Attacher:    "registry.k8s.io/sig-storage/csi-attacher:v4.12.0",
	Resizer:     "registry.k8s.io/sig-storage/csi-resizer:v2.2.0",
	Snapshotter: "registry.k8s.io/sig-storage/csi-snapshotter:v8.6.0",
}

const (
	controllerContainerName = "controller"

	defaultReplicas = 2
	httpPort        = 9808
	nonRoot         = 65532
	// kubeconfigsAnnotation restarts the pod when a server's address or certificate changes. A renewed token does not.
	kubeconfigsAnnotation = "berth.cluster.x-k8s.io/kubeconfigs"
)

var (
	socketMount = corev1.VolumeMount{Name: "socket", MountPath: "/csi"}
	configMount = corev1.VolumeMount{Name: "config", MountPath: "/etc/berth/config", ReadOnly: true}
	tenantMount = corev1.VolumeMount{Name: string(Tenant), MountPath: "/etc/berth/tenant", ReadOnly: true}
	infraMount  = corev1.VolumeMount{Name: string(Infra), MountPath: "/etc/berth/infra", ReadOnly: true}

	socket = path.Join(socketMount.MountPath, "csi.sock")
)

// Wiring is what the controller connects to.
type Wiring struct {
	InfraNamespace string
	// TenantKubeconfig and InfraKubeconfig are those in the driver's Secrets. The second is nil if the bridge names its own.
	TenantKubeconfig, InfraKubeconfig []byte
}

// Deployment returns the controller with its sidecars. A standby takes over sooner than Kubernetes would notice a dead host.
func (d Driver) Deployment(wiring Wiring) *appsv1.Deployment {
	kubeconfigs := sha256.Sum256(slices.Concat(wiring.TenantKubeconfig, wiring.InfraKubeconfig))
	meta := d.Meta()
	metav1.SetMetaDataAnnotation(&meta, infrav1.RevisionAnnotation, d.Revision)
	return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: new(ptr.Deref(d.Bridge.Spec.Driver.Replicas, defaultReplicas)),
		Selector: d.controllerSelector(),
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{
				Labels:      labels.Merge(d.Bridge.Spec.Driver.Labels, d.controllerSelector().MatchLabels),
				Annotations: map[string]string{kubeconfigsAnnotation: fmt.Sprintf("%.8x", kubeconfigs)},
			},
			Spec: d.controllerPod(wiring),
		},
	}}
}

// ControllerImage returns the image of Berth's own container in a Deployment, or "".
func ControllerImage(deployment *appsv1.Deployment) string {
	for _, c := range deployment.Spec.Template.Spec.Containers {
		if c.Name == controllerContainerName {
			return c.Image
		}
	}
	return ""
}

func (d Driver) controllerSelector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": ControllerName, infrav1.BridgeLabel: d.Bridge.Spec.ClusterName}}
}

func (d Driver) controllerPod(wiring Wiring) corev1.PodSpec {
	return corev1.PodSpec{
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		ImagePullSecrets:             d.Bridge.Spec.Driver.ImagePullSecrets,
		NodeSelector:                 labels.Merge(d.Bridge.Spec.Driver.NodeSelector, labels.Set{corev1.LabelOSStable: "linux"}),
		Affinity:                     d.controllerAffinity(),
		Tolerations:                  d.controllerTolerations(),
		PriorityClassName:            d.Bridge.Spec.Driver.PriorityClassName,
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(nonRoot)), RunAsGroup: new(int64(nonRoot)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: append([]corev1.Container{d.controllerContainer(wiring)}, d.sidecars()...),
		Volumes:    d.controllerVolumes(),
	}
}

func (d Driver) controllerVolumes() []corev1.Volume {
	infra := &corev1.SecretVolumeSource{SecretName: d.Secret(Infra).Name}
	if supplied := d.Bridge.Spec.InfraClusterSecretRef; supplied != nil {
		infra = &corev1.SecretVolumeSource{SecretName: supplied.Name, Items: []corev1.KeyToPath{{Key: KubeconfigKey, Path: KubeconfigKey}}}
	}
	return []corev1.Volume{
		{Name: socketMount.Name, VolumeSource: corev1.VolumeSource{
			EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(resource.MustParse("1Mi"))},
		}},
		{Name: configMount.Name, VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: d.Meta().Name}},
		}},
		{Name: tenantMount.Name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: d.Secret(Tenant).Name}}},
		{Name: infraMount.Name, VolumeSource: corev1.VolumeSource{Secret: infra}},
	}
}

func (d Driver) controllerContainer(wiring Wiring) corev1.Container {
	options := controller.Options{
		Endpoint:         "unix://" + socket,
		HTTPAddress:      fmt.Sprintf(":%d", httpPort),
		ConfigFile:       path.Join(configMount.MountPath, ConfigKey),
		ClusterID:        d.ClusterID,
		ClusterName:      d.Bridge.Spec.ClusterName,
		ClusterNamespace: d.Bridge.Namespace,
		InfraKubeconfig:  path.Join(infraMount.MountPath, KubeconfigKey),
		InfraNamespace:   wiring.InfraNamespace,
		LegacyLabels:     d.Bridge.Spec.Takeover.OrDefault().Labels,
		VolumePrefix:     d.Bridge.Spec.Takeover.OrDefault().VolumePrefix,
		TenantKubeconfig: path.Join(tenantMount.MountPath, KubeconfigKey),
		LeaseNamespace:   TenantNamespace,
		LeaseHolder:      "$(POD_NAME)",
	}
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("http")}}, TimeoutSeconds: 5}
	}
	settings := d.Bridge.Spec.Driver.Controller
	c := container(controllerContainerName, d.image(settings), settings, append([]string{"csi", "controller"}, options.Args()...))
	c.Env = []corev1.EnvVar{fromField("POD_NAME", "metadata.name")}
	c.VolumeMounts = append(c.VolumeMounts, configMount, infraMount)
	c.Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: httpPort, Protocol: corev1.ProtocolTCP}}
	c.LivenessProbe, c.ReadinessProbe = probe(controller.HealthPath), probe(controller.ReadyPath)
	return c
}

// sidecars elect no leader: they wait for the controller, which answers only while it holds the lease. None of them gets the
// infra credential.
func (d Driver) sidecars() []corev1.Container {
	sidecar := func(name, image string, settings infrav1.Container, args ...string) corev1.Container {
		return container(name, cmp.Or(settings.Image, image), settings, append([]string{
			"--csi-address=" + socket,
			"--kubeconfig=" + path.Join(tenantMount.MountPath, KubeconfigKey),
			// A hot-plug may have to sit out a live migration.
			"--timeout=3m",
			// By default a pod could wait five minutes for a volume after an outage has ended.
			"--retry-interval-max=30s",
			// The default of 5 a second would queue a burst of claims behind their own Events.
			"--kube-api-qps=50", "--kube-api-burst=100",
		}, args...))
	}
	spec := d.Bridge.Spec.Driver
	return []corev1.Container{
		sidecar("csi-provisioner", cmp.Or(d.Sidecars.Provisioner, DefaultSidecars.Provisioner), spec.Provisioner,
			"--default-fstype=ext4", "--extra-create-metadata", "--volume-name-prefix="+d.Bridge.Spec.Takeover.OrDefault().VolumePrefix),
		// Each attach holds a worker until its VM has the disk.
		sidecar("csi-attacher", cmp.Or(d.Sidecars.Attacher, DefaultSidecars.Attacher), spec.Attacher, "--default-fstype=ext4", "--worker-threads=100"),
		sidecar("csi-resizer", cmp.Or(d.Sidecars.Resizer, DefaultSidecars.Resizer), spec.Resizer, "--handle-volume-inuse-error=false"),
		// It drops a retry that finds its cache behind its own write, and only a resync takes that up. One makes no request.
		sidecar("csi-snapshotter", cmp.Or(d.Sidecars.Snapshotter, DefaultSidecars.Snapshotter), spec.Snapshotter, "--extra-create-metadata", "--resync-period=1m"),
	}
}

func container(name, image string, settings infrav1.Container, args []string) corev1.Container {
	return corev1.Container{
		Name:                     name,
		Image:                    image,
		Args:                     args,
		Resources:                resources(settings),
		VolumeMounts:             []corev1.VolumeMount{socketMount, tenantMount},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}
