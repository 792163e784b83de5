package node_test

import (
	"context"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// workspace is one test's namespace in the tenant, with room for one claim.
type workspace struct {
	*WithT
	*cluster
	t         *testing.T
	ctx       context.Context
	namespace string
	claim     *corev1.PersistentVolumeClaim
}

func newWorkspace(t *testing.T) *workspace {
	t.Parallel()
	w := &workspace{WithT: NewWithT(t), cluster: sharedCluster(t), t: t, ctx: t.Context()}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	w.Expect(lab.Create(w.life, w.tenant.Client, namespace)).To(Succeed())
	w.namespace = namespace.Name
	t.Cleanup(func() {
		if t.Failed() {
			events, err := w.events()
			t.Log(events, err)
		}
	})
	return w
}

func (w *workspace) events() (messages string, err error) {
	var events corev1.EventList
	err = w.tenant.Client.List(w.life, &events, client.InNamespace(w.namespace))
	for _, event := range events.Items {
		messages += event.InvolvedObject.Name + ": " + event.Message + "\n"
	}
	return messages, err
}

// live returns a function that reads an object again, for Eventually.
func live[T client.Object](w *workspace, obj T) func() (T, error) {
	return func() (T, error) { return obj, w.tenant.Client.Get(w.ctx, client.ObjectKeyFromObject(obj), obj) }
}

func bytesOf(size int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(size, resource.BinarySI)}
}

// provision makes a class and a claim of it, and waits until that is bound. The fsType "raw" asks for a block device.
func (w *workspace) provision(fsType, bus string) {
	w.t.Helper()
	w.provisionOn(storage.Replicated, fsType, bus)
}

func (w *workspace) provisionOn(infraClass, fsType, bus string) {
	w.t.Helper()
	class := &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: w.namespace},
		Provisioner:          infrav1.CSIDriverName,
		Parameters:           map[string]string{"infraStorageClassName": infraClass, "bus": bus},
		AllowVolumeExpansion: new(true),
	}
	w.claim = &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "data"},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class.Name,
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: bytesOf(diskSize)},
		},
	}
	if fsType == "raw" {
		w.claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	} else {
		class.Parameters["csi.storage.k8s.io/fstype"] = fsType
	}
	w.Expect(lab.Create(w.life, w.tenant.Client, class, w.claim)).To(Succeed())
	w.Eventually(live(w, w.claim)).Should(HaveField("Status.Phase", corev1.ClaimBound))
}

// infraFile returns the file that holds the claim's bytes in the simulator.
func (w *workspace) infraFile() (string, error) {
	return w.simulator.VolumeFile(w.ctx, client.ObjectKey{Namespace: infraNamespace, Name: w.claim.Spec.VolumeName})
}

// testPod is a pod that has the workspace's claim, if there is one, at /data.
type testPod struct {
	*corev1.Pod
	w    *workspace
	node *kubelet.Node
}

func (w *workspace) pod(node *kubelet.Node) *testPod {
	p := &testPod{w: w, node: node, Pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, GenerateName: node.Name + "-"},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: node.Name},
			HostNetwork:  true,
			Containers:   []corev1.Container{{Name: "main", Image: kubelet.BusyboxImage, ImagePullPolicy: corev1.PullNever}},
		},
	}}
	if w.claim == nil {
		return p
	}
	p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: w.claim.Name},
	}}}
	if *w.claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		p.Spec.Containers[0].VolumeDevices = []corev1.VolumeDevice{{Name: "data", DevicePath: "/data"}}
	} else {
		p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	}
	return p
}

func (p *testPod) readOnly() *testPod {
	p.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true
	return p
}

func (p *testPod) submit() {
	p.w.t.Helper()
	// Admission refuses a pod until its namespace has a ServiceAccount.
	p.w.Eventually(func() error { return lab.Create(p.w.life, p.w.tenant.Client, p.Pod) }).Should(Succeed())
}

func (p *testPod) start() *testPod {
	p.w.t.Helper()
	p.submit()
	p.w.Eventually(live(p.w, p.Pod)).Should(HaveField("Status.Phase", corev1.PodRunning))
	return p
}

func (p *testPod) remove() {
	p.w.t.Helper()
	p.w.Expect(p.w.tenant.Client.Delete(p.w.ctx, p.Pod)).To(Succeed())
	p.w.Eventually(func() error { _, err := live(p.w, p.Pod)(); return err }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

func (p *testPod) sh(script string) (string, error) {
	return p.node.Exec(p.w.ctx, p.Pod, "sh", "-ec", script)
}

func (p *testPod) must(script string) string {
	p.w.t.Helper()
	output, err := p.sh(script)
	p.w.Expect(err).NotTo(HaveOccurred())
	return output
}

// size returns the bytes of the pod's filesystem or device.
func (p *testPod) size() (int, error) {
	return strconv.Atoi(p.must(`if [ -b /data ]; then blockdev --getsize64 /data; else echo $(($(stat -fc '%b * %S' /data))); fi`))
}

// hostPath is where kubelet has the pod's filesystem published on the node.
func (p *testPod) hostPath() string {
	return "/var/lib/kubelet/pods/" + string(p.UID) + "/volumes/kubernetes.io~csi/" + p.w.claim.Spec.VolumeName + "/mount"
}

func capacity(claim *corev1.PersistentVolumeClaim) int64 {
	return claim.Status.Capacity.Storage().Value()
}
