package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// provider is one of Cluster API's own.
type provider struct {
	program    string
	folder     string // In the Cluster API module.
	flags      []string
	version    string
	components resmap.ResMap
	// label and repository are how clusterctl knows it.
	label      string
	repository repository
}

// clusterAPIModule fetches the module first, as whoever built the lab may have had another module cache.
func clusterAPIModule(ctx context.Context) (dir, version string, err error) {
	const module = "sigs.k8s.io/cluster-api"
	if _, err := controlplane.Output(exec.CommandContext(ctx, "go", "-C", testenv.Path("test"), "mod", "download", module)); err != nil {
		return "", "", fmt.Errorf("fetching %s, whose manifests the lab installs: %w", module, err)
	}
	out, err := controlplane.Output(exec.CommandContext(ctx, "go", "-C", testenv.Path("test"), "list", "-m", "-f", "{{.Version}} {{.Dir}}", module))
	version, dir, _ = strings.Cut(strings.TrimSpace(string(out)), " ")
	return dir, version, err
}

// renderProviders renders the components that Cluster API releases, from its module.
func renderProviders(ctx context.Context) ([]provider, error) {
	module, version, err := clusterAPIModule(ctx)
	if err != nil {
		return nil, err
	}
	providers := []provider{
		// Without ControlPlaneIsStable, which would look at a new control plane only every 15 seconds.
		{program: "capi-core", folder: "core", label: "cluster-api", repository: repository{Name: "cluster-api", Type: "CoreProvider"}, flags: []string{
			"--machineset-preflight-checks=KubeadmVersionSkew,KubernetesVersionSkew,ControlPlaneVersionSkew",
		}},
		{program: "capi-bootstrap", folder: "bootstrap/kubeadm", label: "bootstrap-kubeadm", repository: repository{Name: "kubeadm", Type: "BootstrapProvider"}},
		{program: "capi-controlplane", folder: "controlplane/kubeadm", label: "control-plane-kubeadm", repository: repository{Name: "kubeadm", Type: "ControlPlaneProvider"}},
	}
	for i, p := range providers {
		providers[i].version = version
		if providers[i].components, err = renderComponents(filepath.Join(module, p.folder)); err != nil {
			return nil, err
		}
	}
	return providers, nil
}

// renderComponents renders what a provider releases, from its source.
func renderComponents(source string) (resmap.ResMap, error) {
	folder := filepath.Join(source, "config", "default")
	components, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), folder)
	if err != nil {
		return nil, fmt.Errorf("rendering %s: %w", folder, err)
	}
	return components, nil
}

// install creates a provider's CRDs, webhook configurations and Deployment, or takes over those that clusterctl made,
// and returns the manager that stands behind them.
func (l *Lab) install(ctx context.Context, server *controlplane.APIServer, p provider) (*controlplane.Manager, error) {
	manager, err := l.NewManager(controlplane.Command{
		Name: server.Name + "-" + p.program,
		Path: controlplane.Tool(p.program),
		Args: append([]string{
			"--kubeconfig=" + server.Kubeconfig,
			"--feature-gates=ClusterTopology=true",
			"--clustercache-client-qps=200",
			"--clustercache-client-burst=400",
			"--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
		}, p.flags...),
		Env: l.ToolEnv,
	})
	if err != nil {
		return nil, err
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, resource := range p.components.Resources() {
		obj := installed(resource.GetKind())
		if obj == nil {
			continue
		}
		data, err := resource.MarshalJSON()
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(data, obj); err != nil {
			return nil, err
		}
		// clusterctl move looks only at the CRDs that have this label, which clusterctl init gives them.
		obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{clusterctlv1.ClusterctlLabel: ""}))
		_, err = ctrl.CreateOrUpdate(ctx, server.Client, obj, func() error {
			redirect(obj, manager)
			if d, ok := obj.(*appsv1.Deployment); ok {
				d.Spec.Replicas, d.Spec.Template.Spec.Containers[0].Image = new(int32(0)), "lab.invalid/"+p.program+":"+p.version
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("installing %s: %w", obj.GetName(), err)
		}
		if crd, ok := obj.(*apiextensionsv1.CustomResourceDefinition); ok {
			crds = append(crds, crd)
		}
	}
	return manager, envtest.WaitForCRDs(server.Config, crds, envtest.CRDInstallOptions{MaxTime: DefaultTimeout, PollInterval: PollInterval})
}

// installed returns an empty object for the kinds that a manager needs when it runs outside the cluster, and for those
// that tell its version.
func installed(kind string) client.Object {
	switch kind {
	case "Namespace":
		return &corev1.Namespace{}
	case "Deployment":
		return &appsv1.Deployment{}
	case "CustomResourceDefinition":
		return &apiextensionsv1.CustomResourceDefinition{}
	case "MutatingWebhookConfiguration":
		return &admissionv1.MutatingWebhookConfiguration{}
	case "ValidatingWebhookConfiguration":
		return &admissionv1.ValidatingWebhookConfiguration{}
	}
	return nil
}

// redirect points an object's webhooks at a manager's process instead of a Service.
func redirect(obj client.Object, m *controlplane.Manager) {
	url := func(path *string) *string { return new("https://" + m.Webhook.String() + *path) }
	admission := func(config *admissionv1.WebhookClientConfig) {
		*config = admissionv1.WebhookClientConfig{URL: url(config.Service.Path), CABundle: m.Authority.Cert}
	}
	switch obj := obj.(type) {
	case *apiextensionsv1.CustomResourceDefinition:
		if conversion := obj.Spec.Conversion; conversion != nil && conversion.Webhook != nil {
			config := conversion.Webhook.ClientConfig
			*config = apiextensionsv1.WebhookClientConfig{URL: url(config.Service.Path), CABundle: m.Authority.Cert}
		}
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range obj.Webhooks {
			admission(&obj.Webhooks[i].ClientConfig)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range obj.Webhooks {
			admission(&obj.Webhooks[i].ClientConfig)
		}
	}
}

func kubeadmClient(config *rest.Config) (client.Client, error) {
	kinds := runtime.NewScheme()
	if err := errors.Join(bootstrapv1.AddToScheme(kinds), controlplanev1.AddToScheme(kinds)); err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: kinds})
}
