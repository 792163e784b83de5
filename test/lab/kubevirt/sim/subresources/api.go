// Package subresources serves subresources.kubevirt.io behind the API server's aggregator, which applies RBAC.
package subresources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// GroupVersion is what is served.
const GroupVersion = kubevirtv1.SubresourceGroupName + "/v1"

// Service is the name, in virt.Namespace, under which the API server reaches the simulator.
const Service = "virt-api"

// API is virt-api's part that clients call.
type API struct {
	// Client must not be cached.
	Client client.Client
}

// action records a request. Its error, if it has a status, is the response.
type action func(ctx context.Context, key client.ObjectKey, body io.Reader) error

// Install serves the API on mux, and tells the API server to find it at address.
func (a *API) Install(ctx context.Context, mux *http.ServeMux, address netip.AddrPort, caBundle []byte) error {
	return Serve(ctx, a.Client, mux, []Route{
		{"virtualmachines", "addvolume", volumeAction(a, addRequest, a.changeVM)},
		{"virtualmachines", "removevolume", volumeAction(a, removeRequest, a.changeVM)},
		{"virtualmachineinstances", "addvolume", volumeAction(a, addRequest, a.changeVMI)},
		{"virtualmachineinstances", "removevolume", volumeAction(a, removeRequest, a.changeVMI)},
		{"virtualmachines", "start", a.powerAction(start)},
		{"virtualmachines", "stop", a.powerAction(stop)},
		{"virtualmachines", "restart", a.powerAction(restart)},
	}, address, caBundle)
}

// Route is one subresource.
type Route struct {
	Resource, Verb string
	Act            action
}

// Serve is Install for any routes.
func Serve(ctx context.Context, c client.Client, mux *http.ServeMux, routes []Route, address netip.AddrPort, caBundle []byte) error {
	discovery := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: GroupVersion}
	for _, route := range routes {
		mux.Handle(fmt.Sprintf("PUT /apis/%s/namespaces/{namespace}/%s/{name}/%s", GroupVersion, route.Resource, route.Verb), route.Act)
		discovery.APIResources = append(discovery.APIResources, metav1.APIResource{Name: route.Resource + "/" + route.Verb, Namespaced: true})
	}
	mux.HandleFunc("GET /apis/"+GroupVersion, func(w http.ResponseWriter, _ *http.Request) { respond(w, http.StatusOK, discovery) })

	// An ExternalName is the only kind of Service that may point at loopback.
	return loop.Create(ctx, c, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: virt.Namespace, Name: Service},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: address.Addr().String()},
	}, apiService(address.Port(), caBundle))
}

// apiService is unstructured because its type would add the whole aggregator module to the build.
func apiService(port uint16, caBundle []byte) client.Object {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1",
		"kind":       "APIService",
		"metadata":   map[string]any{"name": "v1." + kubevirtv1.SubresourceGroupName},
		"spec": map[string]any{
			"group":                kubevirtv1.SubresourceGroupName,
			"version":              "v1",
			"groupPriorityMinimum": 1000,
			"versionPriority":      15,
			"caBundle":             caBundle,
			"service":              map[string]any{"namespace": virt.Namespace, "name": Service, "port": port},
		},
	}}
}

func (act action) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := act(r.Context(), client.ObjectKey{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}, r.Body)
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		refusal = apierrors.NewInternalError(err)
	}
	status := refusal.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	respond(w, int(status.Code), status)
}

func respond(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}

// decode leaves the options empty if the body is.
func decode(body io.Reader, options any) error {
	if err := json.NewDecoder(body).Decode(options); err != nil && !errors.Is(err, io.EOF) {
		return apierrors.NewBadRequest(fmt.Sprintf("Can not unmarshal Request body to struct, error: %v", err))
	}
	return nil
}

func conflict(kind, name, format string, args ...any) error {
	return apierrors.NewConflict(kubevirtv1.Resource(kind), name, fmt.Errorf(format, args...))
}

// writer returns a client that changes nothing if the request is a dry run.
func (a *API) writer(dryRun []string) client.Client {
	if len(dryRun) > 0 && dryRun[0] == metav1.DryRunAll {
		return client.NewDryRunClient(a.Client)
	}
	return a.Client
}
