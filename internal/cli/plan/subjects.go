package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/problem"
)

const (
	machineKind    = "KubevirtMachine"
	templateKind   = "KubevirtMachineTemplate"
	deploymentKind = "MachineDeployment"

	reasonTemplateNotFound = "TemplateNotFound"
)

// subject is something that gets a row.
type subject struct {
	kind          string
	object        client.Object
	spec          *infrav1.KubevirtMachineSpec
	failureDomain string
	site          Site
	err           error
}

func (x index) subjects() []subject {
	var subjects []subject
	// A template seldom names its cluster, but its MachineDeployment does.
	users := map[client.Object]string{}
	for _, deployment := range all[*clusterv1.MachineDeployment](x) {
		machine := deployment.Spec.Template.Spec
		if machine.InfrastructureRef.Kind != templateKind {
			continue
		}
		s := subject{kind: deploymentKind, object: deployment}
		if template, ok := get[*infrav1.KubevirtMachineTemplate](x, deployment.Namespace, machine.InfrastructureRef.Name); ok {
			users[template] = deployment.Spec.ClusterName
			s = x.subject(deploymentKind, deployment, &template.Spec.Template.Spec, deployment.Spec.ClusterName)
		} else {
			s.err = problem.Waiting(reasonTemplateNotFound, "its %s %s was not found",
				templateKind, qualified(deployment.Namespace, machine.InfrastructureRef.Name))
		}
		s.failureDomain = machine.FailureDomain
		subjects = append(subjects, s)
	}
	for _, template := range all[*infrav1.KubevirtMachineTemplate](x) {
		subjects = append(subjects, x.subject(templateKind, template, &template.Spec.Template.Spec, cmp.Or(controllers.ClusterName(template), users[template])))
	}

	owners := map[client.Object]clusterv1.MachineSpec{}
	for _, owner := range all[*clusterv1.Machine](x) {
		ref := owner.Spec.InfrastructureRef
		if machine, ok := get[*infrav1.KubevirtMachine](x, owner.Namespace, ref.Name); ok && ref.Kind == machineKind {
			owners[machine] = owner.Spec
		}
	}
	for _, machine := range all[*infrav1.KubevirtMachine](x) {
		s := x.subject(machineKind, machine, &machine.Spec, cmp.Or(owners[machine].ClusterName, controllers.ClusterName(machine)))
		s.failureDomain = owners[machine].FailureDomain
		subjects = append(subjects, s)
	}
	return subjects
}

func (x index) subject(kind string, object client.Object, spec *infrav1.KubevirtMachineSpec, cluster string) subject {
	site := x.site(object.GetNamespace(), cluster)
	site.SecretRef = cmp.Or(spec.InfraClusterSecretRef, site.SecretRef)
	site.InfraNamespace = spec.VirtualMachineTemplate.ObjectMeta.Namespace
	return subject{kind: kind, object: object, spec: spec, site: site}
}

// site returns the infra cluster of a tenant cluster. For an unknown one it takes the credential that the namespace's
// KubevirtClusters agree on, if they do.
func (x index) site(namespace, clusterName string) Site {
	site := Site{Namespace: namespace}
	if cluster, ok := get[*clusterv1.Cluster](x, namespace, clusterName); ok {
		if infra, ok := get[*infrav1.KubevirtCluster](x, namespace, cluster.Spec.InfrastructureRef.Name); ok {
			site.SecretRef = infra.Spec.InfraClusterSecretRef
			return site
		}
	}
	neighbours := slices.DeleteFunc(all[*infrav1.KubevirtCluster](x), func(c *infrav1.KubevirtCluster) bool { return c.Namespace != namespace })
	differs := func(c *infrav1.KubevirtCluster) bool {
		return !equality.Semantic.DeepEqual(c.Spec.InfraClusterSecretRef, neighbours[0].Spec.InfraClusterSecretRef)
	}
	if len(neighbours) > 0 && !slices.ContainsFunc(neighbours, differs) {
		site.SecretRef = neighbours[0].Spec.InfraClusterSecretRef
	}
	return site
}
