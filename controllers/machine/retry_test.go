package machine_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/testenv"
)

func TestAConflictThatLastsIsReportedAndCounted(t *testing.T) {
	f := setup(t)
	var (
		relents  atomic.Bool
		refusals atomic.Int32
	)
	f.useExternalInfra(testenv.NewProxy(t, f.Infra.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if relents.Load() || r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, "/virtualmachines") {
			server.ServeHTTP(w, r)
			return
		}
		refusals.Add(1)
		refusal := apierrors.NewConflict(kubevirtv1.Resource("virtualmachines"), f.vm.Name, errors.New("the webhook objects")).ErrStatus
		refusal.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		w.WriteHeader(http.StatusConflict)
		_ = json.NewEncoder(w).Encode(refusal)
	}).Kubeconfig)
	failures := func() float64 { return f.Metric("controller_runtime_reconcile_errors_total", "machine") }
	before := failures()
	f.create()
	// It takes twenty passes, which a busy computer does not fit into one wait.
	for n := range 20 {
		f.Eventually(refusals.Load).Should(BeNumerically(">", n))
	}
	f.await(clusterv1.ReadyCondition, infrav1.ReasonRetrying, "the webhook objects")
	f.Eventually(failures).Should(BeNumerically(">", before))
	relents.Store(true)
	f.awaitVM()
}

func TestAMachineGoesOnOnceThePersistentVolumeThatItNamesExists(t *testing.T) {
	f := setup(t)
	f.disks(f.Class(f.Management, "static", "a"))
	volume := controllertest.Volume(f.Unique("volume"), corev1.ReadWriteOnce)
	spec := &f.machine.Spec.VirtualMachineTemplate.Spec
	spec.Raw = []byte(strings.Replace(string(spec.Raw), `"storageClassName"`, `"volumeName":"`+volume.Name+`","storageClassName"`, 1))
	f.create()
	f.await(clusterv1.ReadyCondition, topology.ReasonVolumeNotFound, volume.Name)
	f.Management.Create(t, volume)
	f.awaitVM()
}

func TestANewMachineCostsItsInfraClusterOnlyTwoWrites(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	var (
		mu       sync.Mutex
		requests []string
	)
	f.useExternalInfra(testenv.NewProxy(t, f.Infra.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if _, resource, namespaced := strings.Cut(r.URL.Path, f.vm.Namespace+"/"); namespaced && !r.URL.Query().Has("resourceVersion") && !r.URL.Query().Has("watch") {
			mu.Lock()
			requests = append(requests, r.Method+" "+resource)
			mu.Unlock()
		}
		server.ServeHTTP(w, r)
	}).Kubeconfig)
	f.create()
	f.boot()
	f.join()
	f.settle()
	mu.Lock()
	defer mu.Unlock()
	f.Expect(requests).To(HaveExactElements("POST secrets", "POST virtualmachines"))
}
