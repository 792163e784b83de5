package podrunner_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// printing is a Pod that prints its environment and arguments, and stays.
func printing(args ...string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		AutomountServiceAccountToken: new(false),
		Containers: []corev1.Container{{
			Name:    "main",
			Image:   "registry.invalid:5000/shell:v1",
			Command: []string{"sh", "-c", `printf '%s\n' "$FILE" "$@"; exec sleep 600`, "sh"},
			Args:    args,
			Env: []corev1.EnvVar{
				{Name: "NAMESPACE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}},
				{Name: "FILE", Value: "/etc/key/file"},
			},
			Ports:        []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
			VolumeMounts: []corev1.VolumeMount{{Name: "key", MountPath: "/etc/key"}, {Name: "socket", MountPath: "/csi"}},
		}},
		Volumes: []corev1.Volume{
			{Name: "key", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "key"}}},
			{Name: "socket", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		},
	}}
}

func TestAPodWaitsForItsSecretGetsLocalPathsAndPortsAndFollowsChanges(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	g.SetDefaultEventuallyTimeout(time.Minute)
	supervisor, err := controlplane.NewSupervisor()
	g.Expect(err).NotTo(HaveOccurred())
	defer supervisor.Close()
	etcd, err := supervisor.StartEtcd(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	server, err := etcd.StartAPIServer(ctx, controlplane.Options{Name: "pods"})
	g.Expect(err).NotTo(HaveOccurred())
	runner := podrunner.Runner{Supervisor: supervisor, Server: server, Programs: map[string]string{"registry.invalid:5000/shell": "sh"}}
	template := printing("--endpoint=unix:///csi/csi.sock", "--address=:8080", "--port=8080", "--in=$(NAMESPACE)", "/etc/keys")

	_, err = runner.Start(ctx, "kube-system", "test", template)
	g.Expect(err).To(MatchError(ContainSubstring(`secrets "key" not found`)))

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "key"}, StringData: map[string]string{"file": "old"}}
	g.Expect(server.Client.Create(ctx, secret)).To(Succeed())
	pod, err := runner.Start(ctx, "kube-system", "test", template)
	g.Expect(err).NotTo(HaveOccurred())
	defer pod.Kill()

	file, address := filepath.Join(pod.VolumePath("key"), "file"), pod.Address(intstr.FromString("http"))
	g.Expect(address.Addr().IsLoopback()).To(BeTrue())
	g.Eventually(func() []string { return strings.Fields(pod.Containers["main"].Tail(10)) }).Should(HaveExactElements(
		file,
		"--endpoint=unix://"+pod.VolumePath("socket")+"/csi.sock",
		"--address="+address.String(),
		"--port="+strconv.Itoa(int(address.Port())),
		"--in=kube-system",
		"/etc/keys",
	))
	g.Expect(os.ReadFile(file)).To(BeEquivalentTo("old"))

	secret.StringData = map[string]string{"file": "new"}
	g.Expect(server.Client.Update(ctx, secret)).To(Succeed())
	g.Eventually(os.ReadFile).WithArguments(file).Should(BeEquivalentTo("new"))
}
