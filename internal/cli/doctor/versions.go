package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// support is the range of a component's versions, from its oldest release to the newest series that Berth is tested
// with. docs/reference/versions.md gives the reasons.
type support struct{ name, oldest, tested string }

var (
	kubeVirt             = support{"KubeVirt", "v1.6.1", "v1.8"}
	cdi                  = support{"CDI", "v1.60.0", "v1.66"}
	clusterAPI           = support{"Cluster API", "v1.11.0", "v1.14"}
	managementKubernetes = support{"Kubernetes on the management cluster", "v1.30.0", "v1.34"}
	infraKubernetes      = support{"Kubernetes on the infra cluster", "v1.31.0", "v1.34"}
	tenantKubernetes     = support{"Kubernetes on a tenant's Nodes", "v1.32.0", "v1.34"}
)

// checkVersion judges a version, or the failure to read it.
func (e *examination) checkVersion(s support, found string, err error) {
	var v *version.Version
	if err == nil {
		v, err = version.ParseGeneric(found)
	}
	switch {
	case err != nil:
		e.found(Warning, fmt.Sprintf("cannot tell the version of %s: %v", s.name, err), "check yourself that it is "+s.oldest+" or newer")
	case v.LessThan(version.MustParseGeneric(s.oldest)):
		e.found(Broken, fmt.Sprintf("%s is %s, which is not supported", s.name, found), "upgrade it to "+s.oldest+" or newer")
	case version.MajorMinor(v.Major(), v.Minor()).GreaterThan(version.MustParseGeneric(s.tested)):
		e.found(Warning, fmt.Sprintf("%s is %s, and Berth is tested only up to %s", s.name, found, s.tested),
			"try it on a cluster that you can spare, or upgrade Berth")
	default:
		e.fine("%s is %s", s.name, found)
	}
}

func (e *examination) checkKubernetes(s support, config *rest.Config) {
	found, err := serverVersion(config)
	e.checkVersion(s, found, err)
}

func serverVersion(config *rest.Config) (string, error) {
	bounded := rest.CopyConfig(config)
	bounded.Timeout = site.ReadTimeout
	server, err := discovery.NewDiscoveryClientForConfig(bounded)
	if err != nil {
		return "", err
	}
	info, err := server.ServerVersion()
	if err != nil {
		return "", err
	}
	return info.GitVersion, nil
}

// checkClusterAPI goes by the tag of the core manager's image, which is there however it was installed.
func (e *examination) checkClusterAPI(ctx context.Context) {
	var managers appsv1.DeploymentList
	err := e.client.List(ctx, &managers, client.MatchingLabels{clusterv1.ProviderNameLabel: "cluster-api"})
	if err == nil && len(managers.Items) == 0 {
		err = errors.New("no Deployment has the label " + clusterv1.ProviderNameLabel + "=cluster-api")
	}
	var tag string
	if err == nil {
		tag = imageTag(&managers.Items[0])
	}
	e.checkVersion(clusterAPI, tag, err)
}

func imageTag(manager *appsv1.Deployment) string {
	image, _, _ := strings.Cut(manager.Spec.Template.Spec.Containers[0].Image, "@")
	return image[strings.LastIndex(image, ":")+1:]
}

// providers returns the Deployments of a Cluster API provider. Its manifests label them with its name, and clusterctl adds its type.
func (e *examination) providers(ctx context.Context, providerType, name string) ([]appsv1.Deployment, error) {
	selector, err := labels.Parse(fmt.Sprintf("%s in (%s, %s-%[2]s)", clusterv1.ProviderNameLabel, name, providerType))
	if err != nil {
		return nil, err
	}
	var managers appsv1.DeploymentList
	err = e.client.List(ctx, &managers, client.MatchingLabelsSelector{Selector: selector})
	return managers.Items, err
}

// Releases of Kamaji's control plane provider: the first that is built for Cluster API v1.11, and the first with the API of the flavour.
const kamajiOldest, kamajiForFlavour = "v0.18.0", "v0.20.0"

// checkKamaji says nothing unless its provider is found, as most do without.
func (e *examination) checkKamaji(ctx context.Context) {
	managers, _ := e.providers(ctx, "control-plane", "kamaji") // checkClusterAPI has told of a failure.
	for i := range managers {
		const name = "Kamaji's control plane provider"
		tag := imageTag(&managers[i])
		switch v, err := version.ParseGeneric(tag); {
		case err != nil:
			e.checkVersion(support{name: name, oldest: kamajiOldest}, "", err)
		case v.LessThan(version.MustParseGeneric(kamajiOldest)):
			e.found(Warning, fmt.Sprintf("%s is %s, which is built for a Cluster API older than %s", name, tag, clusterAPI.oldest), "upgrade it to "+kamajiOldest+" or newer")
		case v.LessThan(version.MustParseGeneric(kamajiForFlavour)):
			e.fine("%s is %s, which serves your own manifests; the flavour kamaji needs %s", name, tag, kamajiForFlavour)
		default:
			e.fine("%s is %s", name, tag)
		}
	}
}

func (e *examination) checkCDIVersion(ctx context.Context, infra *infracluster.Access) error {
	installed, err := infra.CDIs(ctx)
	switch {
	case err != nil:
		return err
	case len(installed) == 0:
		e.checkVersion(cdi, "", errors.New("there is no CDI object"))
	default:
		e.checkVersion(cdi, installed[0].Status.ObservedVersion, nil)
	}
	return nil
}

// checkTenantVersions goes by what Cluster API has seen of the Nodes, as a tenant is often out of its operator's reach.
func (e *examination) checkTenantVersions(ctx context.Context, cluster client.ObjectKey) {
	var machines clusterv1.MachineList
	err := e.client.List(ctx, &machines, client.InNamespace(cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name})
	var versions []string
	for _, machine := range machines.Items {
		if node := machine.Status.NodeInfo; node != nil {
			versions = append(versions, node.KubeletVersion)
		}
	}
	if err != nil {
		e.checkVersion(tenantKubernetes, "", err)
	}
	slices.Sort(versions)
	for _, found := range slices.Compact(versions) {
		e.checkVersion(tenantKubernetes, found, nil)
	}
}
