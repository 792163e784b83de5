package doctor

import (
	"context"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func (e *examination) checkCRDs(ctx context.Context) error {
	e.subject = "Management cluster " + e.config.Host
	const install = "install Berth with `clusterctl init --infrastructure berth` or its Helm chart"
	before, besideCAPK := len(e.findings), false
	for _, want := range []struct {
		plural, group, remedy string
		sharedWithCAPK        bool
	}{
		{"clusters", clusterv1.GroupVersion.Group, "install Cluster API with `clusterctl init`", false},
		{"kubevirtclusters", infrav1.GroupVersion.Group, install, true},
		{"kubevirtclustertemplates", infrav1.GroupVersion.Group, install, true},
		{"kubevirtmachines", infrav1.GroupVersion.Group, install, true},
		{"kubevirtmachinetemplates", infrav1.GroupVersion.Group, install, true},
		{"storagebridges", infrav1.GroupVersion.Group, install, false},
		{"volumerelocations", infrav1.GroupVersion.Group, install, false},
	} {
		name, crd := want.plural+"."+want.group, &apiextensionsv1.CustomResourceDefinition{}
		switch err := e.client.Get(ctx, client.ObjectKey{Name: name}, crd); {
		case apierrors.IsNotFound(err) && e.Switch && want.group == infrav1.GroupVersion.Group: // The switch brings it.
		case apierrors.IsNotFound(err) && besideCAPK:
			// A plain install would set a second manager on CAPK's machines.
			e.found(Broken, "the CRD "+name+" is missing", "install Berth's Helm chart with besideCAPK=true, or follow the guide to switching from CAPK")
		case apierrors.IsNotFound(err):
			e.found(Broken, "the CRD "+name+" is missing", want.remedy)
		case err != nil:
			return err
		case want.sharedWithCAPK && e.Switch:
		case want.sharedWithCAPK && crd.Labels[clusterv1.GroupVersion.String()] == "":
			besideCAPK = true
			e.found(Warning, "the CRD "+name+" is CAPK's",
				"none if CAPK is to stay and the manager runs with --controllers=storagebridge,relocation, "+
					"which fences no guest of a failed host; otherwise follow the guide to switching from CAPK")
		case want.group == clusterv1.GroupVersion.Group && !slices.ContainsFunc(crd.Spec.Versions, servesContract):
			e.found(Broken, "Cluster API does not serve "+clusterv1.GroupVersion.Version, "upgrade it with the command that `clusterctl upgrade plan` prints")
		}
	}
	if len(e.findings) == before && !e.Switch {
		e.fine("the CRDs of Cluster API and Berth are installed")
	}
	return nil
}

func servesContract(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
	return v.Served && v.Name == clusterv1.GroupVersion.Version
}

type objects struct {
	clusters  infrav1.KubevirtClusterList
	machines  infrav1.KubevirtMachineList
	templates infrav1.KubevirtMachineTemplateList
	bridges   infrav1.StorageBridgeList
}

func (e *examination) list(ctx context.Context) (*objects, error) {
	o := &objects{}
	for _, list := range []client.ObjectList{&o.clusters, &o.machines, &o.templates, &o.bridges} {
		// A missing CRD is a finding already.
		if err := e.client.List(ctx, list, client.InNamespace(e.Namespace)); err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	return o, nil
}
