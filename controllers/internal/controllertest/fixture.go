package controllertest

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/testenv"
)

// Fixture is one test's namespace in the management cluster.
type Fixture struct {
	*WithT
	*Env
	T         *testing.T
	Namespace string
	parallel  bool
	restarted bool
}

// Fixture makes the test parallel and gives it a namespace.
func (e *Env) Fixture(t *testing.T) *Fixture {
	t.Parallel()
	f := e.SerialFixture(t)
	f.parallel = true
	return f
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
	return func() (T, error) { return obj, s.Client.Get(f.T.Context(), client.ObjectKeyFromObject(obj), obj) }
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

// Events returns the Events of the test's namespace.
func (f *Fixture) Events() ([]eventsv1.Event, error) {
	var events eventsv1.EventList
	err := f.Management.Client.List(f.T.Context(), &events, client.InNamespace(f.Namespace))
	return events.Items, err
}
