package controllertest

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/testenv"
)

// Region is the region of every class that Class makes.
const Region = "r1"

// Fixture is one test's namespace in the management cluster.
type Fixture struct {
	*WithT
	*Env
	T         *testing.T
	Namespace string
}

// Fixture makes the test parallel and gives it a namespace.
func (e *Env) Fixture(t *testing.T) *Fixture {
	t.Parallel()
	return e.SerialFixture(t)
}

// SerialFixture is for a test that must run before the parallel ones.
func (e *Env) SerialFixture(t *testing.T) *Fixture {
	return &Fixture{WithT: NewWithT(t), Env: e, T: t, Namespace: e.Management.Namespace(t)}
}

// Meta names an object in the test's namespace.
func (f *Fixture) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.Namespace, Name: name}
}

// Unique returns a name that no other test uses, for an object outside the namespace.
func (f *Fixture) Unique(name string) string { return f.Namespace + "-" + name }

// Own makes owner the controller of obj.
func (f *Fixture) Own(owner, obj client.Object) {
	f.Expect(controllerutil.SetControllerReference(owner, obj, scheme.Scheme)).To(Succeed())
}

// Read returns a function for Eventually, which reads the object afresh into obj.
func Read[T client.Object](f *Fixture, s *testenv.Server, obj T) func() (T, error) {
	return func() (T, error) {
		fresh := reflect.New(reflect.TypeOf(obj).Elem())
		fresh.Interface().(T).GetObjectKind().SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
		if err := s.Client.Get(f.T.Context(), client.ObjectKeyFromObject(obj), fresh.Interface().(T)); err != nil {
			return obj, err
		}
		// Decoding into obj would keep fields that have gone.
		reflect.ValueOf(obj).Elem().Set(fresh.Elem())
		return obj, nil
	}
}

// Edit patches an object and its status with what change does to them.
func (f *Fixture) Edit(s *testenv.Server, obj client.Object, change func()) {
	f.T.Helper()
	f.Eventually(Read(f, s, obj)).ShouldNot(BeNil())
	patch := client.MergeFrom(obj.DeepCopyObject().(client.Object))
	change()
	data, err := patch.Data(obj)
	f.Expect(err).NotTo(HaveOccurred())
	raw := client.RawPatch(patch.Type(), data)
	f.Expect(s.Client.Patch(f.T.Context(), obj, raw)).To(Succeed())
	// Not every kind has the subresource.
	f.Expect(client.IgnoreNotFound(s.Client.Status().Patch(f.T.Context(), obj, raw))).To(Succeed())
}

// Delete deletes the objects, without waiting for their finalizers.
func (f *Fixture) Delete(s *testenv.Server, objects ...client.Object) {
	f.T.Helper()
	for _, obj := range objects {
		f.Expect(s.Client.Delete(f.T.Context(), obj)).To(Succeed())
	}
}

// Exists asks the API server whether there is an object of this name.
func (f *Fixture) Exists(s *testenv.Server, obj client.Object) bool {
	f.T.Helper()
	err := s.Client.Get(f.T.Context(), client.ObjectKeyFromObject(obj), obj.DeepCopyObject().(client.Object))
	f.Expect(client.IgnoreNotFound(err)).To(Succeed())
	return !apierrors.IsNotFound(err)
}

// AwaitGone waits until the object no longer exists.
func (f *Fixture) AwaitGone(s *testenv.Server, obj client.Object) {
	f.T.Helper()
	f.Eventually(func() bool { return f.Exists(s, obj) }).Should(BeFalse(), "%T %s still exists", obj, obj.GetName())
}

// Await waits for a condition with this reason and these words in its message, and leaves obj as it then is.
func (f *Fixture) Await(obj report.Object, conditionType, reason string, words ...string) {
	f.T.Helper()
	matchers := []types.GomegaMatcher{HaveField("Reason", reason)}
	for _, word := range words {
		matchers = append(matchers, HaveField("Message", ContainSubstring(word)))
	}
	f.Eventually(func(g Gomega) {
		g.Expect(Read(f, f.Management, obj)()).NotTo(BeNil())
		g.Expect(meta.FindStatusCondition(obj.GetConditions(), conditionType)).To(And(Not(BeNil()), And(matchers...)),
			"%s among %+v", conditionType, obj.GetConditions())
	}).Should(Succeed())
}

// Class creates a late-binding class in the given zones of Region, or in none, and returns its name.
func (f *Fixture) Class(s *testenv.Server, name string, zones ...string) string {
	class := &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: f.Unique(name)},
		Provisioner:       "ebs.csi.aws.com",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if len(zones) > 0 {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
			{Key: corev1.LabelTopologyRegion, Values: []string{Region}},
			{Key: corev1.LabelTopologyZone, Values: zones},
		}}}
	}
	s.Create(f.T, class)
	return class.Name
}

// Hosts creates one host in each of the zones.
func (f *Fixture) Hosts(s *testenv.Server, zones ...string) {
	for _, zone := range zones {
		host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "host-" + zone, Labels: map[string]string{
			corev1.LabelTopologyRegion: Region, corev1.LabelTopologyZone: zone, kubevirtv1.NodeSchedulable: "true",
		}}}
		f.Expect(client.IgnoreAlreadyExists(s.Client.Create(f.T.Context(), host))).To(Succeed())
	}
}

// Credential stores a kubeconfig for a namespace of the remote cluster.
func (f *Fixture) Credential(name string, kubeconfig []byte, namespace string) *corev1.ObjectReference {
	f.Management.Create(f.T, &corev1.Secret{
		ObjectMeta: f.Meta(name),
		Data:       map[string][]byte{"kubeconfig": kubeconfig, "namespace": []byte(namespace)},
	})
	return &corev1.ObjectReference{Name: name}
}

// Events returns the Events of the test's namespace.
func (f *Fixture) Events() ([]eventsv1.Event, error) {
	var events eventsv1.EventList
	err := f.Management.Client.List(f.T.Context(), &events, client.InNamespace(f.Namespace))
	return events.Items, err
}

// Ref refers to an object of one of Berth's kinds.
func Ref(kind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: kind, Name: name}
}

// Deployment returns a MachineDeployment that is named after its template, and not yet created.
func (f *Fixture) Deployment(cluster, template string) *clusterv1.MachineDeployment {
	deployment := &clusterv1.MachineDeployment{ObjectMeta: f.Meta(template)}
	deployment.Spec.ClusterName, deployment.Spec.Selector.MatchLabels = cluster, map[string]string{"pool": template}
	deployment.Spec.Template.Spec = clusterv1.MachineSpec{
		ClusterName: cluster, InfrastructureRef: Ref(infrav1.MachineTemplateKind, template), Bootstrap: clusterv1.Bootstrap{DataSecretName: new("data")},
	}
	return deployment
}

// CAPKRules are the permissions of the infra credential that CAPK's users have.
var CAPKRules = []rbacv1.PolicyRule{
	{APIGroups: []string{"kubevirt.io"}, Resources: []string{"virtualmachines", "virtualmachineinstances"}, Verbs: []string{"*"}},
	{APIGroups: []string{""}, Resources: []string{"secrets", "services"}, Verbs: []string{"*"}},
	{APIGroups: []string{"cdi.kubevirt.io"}, Resources: []string{"datavolumes"}, Verbs: []string{"get", "list", "watch"}},
}

// MachineSpec returns a machine with the disks disk0, disk1, … on the given classes.
func MachineSpec(classes ...string) infrav1.KubevirtMachineSpec {
	vm := kubevirtv1.VirtualMachineSpec{Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{}}
	for i, class := range classes {
		name := fmt.Sprintf("disk%d", i)
		vm.DataVolumeTemplates = append(vm.DataVolumeTemplates, kubevirtv1.DataVolumeTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{StorageClassName: &class}},
		})
		vm.Template.Spec.Volumes = append(vm.Template.Spec.Volumes, kubevirtv1.Volume{
			Name: name, VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: name}},
		})
	}
	raw, err := json.Marshal(vm)
	utilruntime.Must(err)
	return infrav1.KubevirtMachineSpec{VirtualMachineTemplate: infrav1.VirtualMachineTemplateSpec{Spec: runtime.RawExtension{Raw: raw}}}
}
