package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/site"
)

const (
	deploymentKind = "MachineDeployment"

	reasonTemplateNotFound = "TemplateNotFound"
)

// subject is something that gets a row.
type subject struct {
	kind          string
	object        client.Object
	spec          *infrav1.KubevirtMachineSpec
	failureDomain string
	// cluster is the name of its Cluster, if that is known.
	cluster string
	// worker says that it stands for machines that run the tenant's pods.
	worker bool
	site   site.Site
	err    error
}

func (x index) subjects() []subject {
	var subjects []subject
	// A template seldom names its cluster, but its MachineDeployment does.
	users := map[client.Object]string{}
	for _, deployment := range all[*clusterv1.MachineDeployment](x) {
		machine := deployment.Spec.Template.Spec
		if machine.InfrastructureRef.Kind != infrav1.MachineTemplateKind {
			continue
		}
		s := subject{kind: deploymentKind, object: deployment}
		if template, ok := get[*infrav1.KubevirtMachineTemplate](x, deployment.Namespace, machine.InfrastructureRef.Name); ok {
			users[template] = deployment.Spec.ClusterName
			s = x.subject(deploymentKind, deployment, template, deployment.Spec.ClusterName)
		} else {
			s.err = problem.Waiting(reasonTemplateNotFound, "its %s %s was not found",
				infrav1.MachineTemplateKind, qualified(deployment.Namespace, machine.InfrastructureRef.Name))
		}
		s.failureDomain = machine.FailureDomain
		subjects = append(subjects, s)
	}
	for _, template := range all[*infrav1.KubevirtMachineTemplate](x) {
		s := x.subject(infrav1.MachineTemplateKind, template, template, cmp.Or(site.ClusterName(template), users[template]))
		// Beside MachineDeployments, a template that none uses is the control plane's, or an old one.
		s.worker = len(users) == 0
		subjects = append(subjects, s)
	}

	owners := map[client.Object]clusterv1.MachineSpec{}
	for _, owner := range all[*clusterv1.Machine](x) {
		ref := owner.Spec.InfrastructureRef
		if machine, ok := get[*infrav1.KubevirtMachine](x, owner.Namespace, ref.Name); ok && ref.Kind == infrav1.MachineKind {
			owners[machine] = owner.Spec
		}
	}
	for _, machine := range all[*infrav1.KubevirtMachine](x) {
		cluster := cmp.Or(owners[machine].ClusterName, site.ClusterName(machine))
		sites, _ := x.parents(machine.Namespace, cluster).OfMachine(machine)
		subjects = append(subjects, subject{
			kind: infrav1.MachineKind, object: machine, spec: &machine.Spec, site: sites[0], failureDomain: owners[machine].FailureDomain,
			cluster: cluster, worker: !metav1.HasLabel(machine.ObjectMeta, clusterv1.MachineControlPlaneLabel),
		})
	}
	return subjects
}

func (x index) subject(kind string, object client.Object, template *infrav1.KubevirtMachineTemplate, cluster string) subject {
	if template.Namespace == "" {
		template = &infrav1.KubevirtMachineTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace()}, Spec: template.Spec}
	}
	at, _ := x.parents(object.GetNamespace(), cluster).OfTemplate(template)
	return subject{kind: kind, object: object, spec: &template.Spec.Template.Spec, site: at, cluster: cluster, worker: true}
}

// parents finds a cluster's objects. For an unknown cluster it takes the credential that the namespace's KubevirtClusters
// agree on, if they do. Where the controllers would wait to learn the infra cluster, a plan assumes the management cluster.
func (x index) parents(namespace, clusterName string) site.Parents {
	if cluster, ok := get[*clusterv1.Cluster](x, namespace, clusterName); ok {
		if infra, ok := get[*infrav1.KubevirtCluster](x, namespace, cluster.Spec.InfrastructureRef.Name); ok {
			return site.Parents{Cluster: cluster, InfraCluster: infra}
		}
	}
	neighbours := slices.DeleteFunc(all[*infrav1.KubevirtCluster](x), func(c *infrav1.KubevirtCluster) bool { return c.Namespace != namespace })
	differs := func(c *infrav1.KubevirtCluster) bool {
		return !equality.Semantic.DeepEqual(c.Spec.InfraClusterSecretRef, neighbours[0].Spec.InfraClusterSecretRef)
	}
	if len(neighbours) == 0 || slices.ContainsFunc(neighbours, differs) {
		return site.Parents{}
	}
	return site.Parents{InfraCluster: neighbours[0]}
}
