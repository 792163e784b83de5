package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// capkFlags are those whose defaults differ in Berth, or that narrow what is served.
var capkFlags = []string{"--namespace", "--concurrency", "--sync-period", "--kube-api-qps", "--kube-api-burst"}

// checkCAPK finds CAPK, and whatever would bring it back after a switch.
func (e *examination) checkCAPK(ctx context.Context) {
	e.subject = "CAPK"
	managers, err := e.providers(ctx, "infrastructure", "kubevirt")
	if err == nil && len(managers) == 0 {
		err = fmt.Errorf("no Deployment has the label %s=infrastructure-kubevirt", clusterv1.ProviderNameLabel)
	}
	if err != nil {
		e.found(Warning, fmt.Sprintf("cannot find CAPK: %v", err), "if it runs, stop it yourself before Berth starts")
	}
	keepers := sets.New[keeper]()
	for i := range managers {
		e.checkCAPKManager(&managers[i])
		keepers.Insert(keepersOf(&managers[i])...)
	}
	for _, plural := range []string{"kubevirtclusters", "kubevirtclustertemplates", "kubevirtmachines", "kubevirtmachinetemplates"} {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		// checkCRDs has just read them. Those that are Berth's already are no longer CAPK's to bring back.
		if e.client.Get(ctx, client.ObjectKey{Name: plural + "." + infrav1.GroupVersion.Group}, crd) == nil && crd.Labels[clusterv1.GroupVersion.String()] == "" {
			keepers.Insert(keepersOf(crd)...)
		}
	}
	sorted := keepers.UnsortedList()
	slices.SortFunc(sorted, func(a, b keeper) int { return strings.Compare(a.name, b.name) })
	for _, k := range sorted {
		e.found(Warning, k.name+" would bring CAPK back, and removing CAPK there may delete its CRDs and with them every machine", k.remedy)
	}
	e.checkInventory(ctx)
}

func (e *examination) checkCAPKManager(manager *appsv1.Deployment) {
	name := client.ObjectKeyFromObject(manager)
	e.fine("Deployment %s has CAPK %s", name, imageTag(manager))
	var tuned []string
	for _, arg := range manager.Spec.Template.Spec.Containers[0].Args {
		if flag, _, _ := strings.Cut(arg, "="); slices.Contains(capkFlags, flag) {
			tuned = append(tuned, arg)
		}
	}
	if len(tuned) > 0 {
		e.found(Warning, fmt.Sprintf("Deployment %s has %s, which Berth's install does not take over", name, strings.Join(tuned, " ")),
			"put those that you still want in the chart's extraArgs; Berth watches, and needs no --sync-period")
	}
}

// keeper is something that keeps an object as it was installed.
type keeper struct{ name, remedy string }

// keepersOf goes by the marks that each tool leaves.
func keepersOf(obj metav1.Object) (keepers []keeper) {
	labels, annotations := obj.GetLabels(), obj.GetAnnotations()
	flux := func(group string) string { return labels[group+"/namespace"] + "/" + labels[group+"/name"] }
	const kustomize, helm = "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"
	if labels[kustomize+"/name"] != "" {
		keepers = append(keepers, keeper{"Flux's Kustomization " + flux(kustomize),
			"annotate CAPK's four CRDs with " + kustomize + "/prune=disabled in its source, and suspend it until CAPK is gone from there"})
	}
	const keep = "upgrade it first so that its chart gives CAPK's four CRDs the annotation helm.sh/resource-policy=keep"
	if release := annotations["meta.helm.sh/release-name"]; labels[helm+"/name"] != "" {
		keepers = append(keepers, keeper{"Flux's HelmRelease " + flux(helm), keep + ", and suspend it until you remove it"})
	} else if release != "" {
		keepers = append(keepers, keeper{"an upgrade of the Helm release " + annotations["meta.helm.sh/release-namespace"] + "/" + release, keep + ", and only then uninstall it"})
	}
	if application, _, _ := strings.Cut(annotations["argocd.argoproj.io/tracking-id"], ":"); application != "" {
		keepers = append(keepers, keeper{"Argo CD's Application " + application, "turn off its automatic sync, and remove it without its resources"})
	}
	for _, owner := range obj.GetOwnerReferences() {
		keepers = append(keepers, keeper{"its owner " + owner.Kind + " " + owner.Name, "stop that owner's controller from acting on it, and find out what deleting it deletes"})
	}
	return keepers
}

// checkInventory reads clusterctl's list of the providers that it upgrades.
func (e *examination) checkInventory(ctx context.Context) {
	var inventory metav1.PartialObjectMetadataList
	inventory.SetGroupVersionKind(schema.GroupVersionKind{Group: "clusterctl.cluster.x-k8s.io", Version: "v1alpha3", Kind: "ProviderList"})
	const remedy = "run `clusterctl delete --infrastructure kubevirt` after the switch, and never with --include-crd or --include-namespace"
	switch err := e.client.List(ctx, &inventory, client.MatchingFields{"metadata.name": "infrastructure-kubevirt"}); {
	case meta.IsNoMatchError(err):
	case err != nil:
		e.found(Warning, fmt.Sprintf("cannot tell whether clusterctl installed CAPK: %v", err), "if it did, "+remedy)
	case len(inventory.Items) > 0:
		e.found(Warning, "clusterctl installed CAPK, so `clusterctl upgrade apply` would bring it back with its CRDs", remedy)
	}
}
