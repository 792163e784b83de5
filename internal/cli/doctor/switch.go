package doctor

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
)

// checkSwitch says what Berth would do otherwise than CAPK does, for the objects that are there.
func (e *examination) checkSwitch(ctx context.Context, o *objects) {
	clusters := o.byCluster()
	tenants := e.readTenants(ctx, clusters)
	for i, c := range clusters {
		e.subject = c.subject()
		e.checkTenantVersions(ctx, c.ObjectKey)
		before := len(e.findings)
		var troubled tally
		e.foreseeCluster(ctx, c, &troubled)
		if err := e.foreseeMachines(ctx, c, &troubled); err != nil {
			e.cannotTell("what would change for the machines", err)
		}
		if err := e.findExtraResources(ctx, c, &troubled); err != nil {
			e.cannotTell("what CAPK would delete with the cluster", err)
		}
		e.report(&troubled)
		e.checkNeighbours(ctx, c, tenants[i])
		if len(e.findings) == before {
			e.fine("nothing would change")
		}
	}
}

func (e *examination) cannotTell(what string, err error) {
	e.found(Warning, fmt.Sprintf("cannot tell %s: %v", what, err), "mend that and run doctor again, or check it yourself by the guide to switching from CAPK")
}

func (e *examination) foreseeCluster(ctx context.Context, c cluster, troubled *tally) {
	add := func(severity Severity, text, remedy string) {
		troubled.add(c.infra.Name, trouble{infrav1.ClusterKind, severity, text, remedy})
	}
	if annotations.IsExternallyManaged(c.infra) {
		return
	}
	if keys := c.infra.Spec.SSHKeys.DataSecretName; keys != nil {
		add(Warning, "new machines would get no user capk, so the key in Secret "+*keys+" would not open them, and nothing would check their bootstrap over SSH",
			"if you log in with that key, add a user to the bootstrap configs")
	}
	if err := e.reader.Read(ctx, e.onceGranted(c.parents().OfService()), func(*infracluster.Access) error { return nil }); err != nil {
		add(Broken, "Berth could not keep the control plane's Service", err.Error())
	}
}

// findExtraResources finds the objects without an owner that CAPK deletes with the cluster, by their label.
func (e *examination) findExtraResources(ctx context.Context, c cluster, troubled *tally) error {
	for _, kind := range []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("ConfigMap"), corev1.SchemeGroupVersion.WithKind("ServiceAccount"), appsv1.SchemeGroupVersion.WithKind("Deployment"),
		rbacv1.SchemeGroupVersion.WithKind("Role"), rbacv1.SchemeGroupVersion.WithKind("RoleBinding"),
	} {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		err := e.client.List(ctx, &list, client.InNamespace(c.Namespace),
			client.MatchingLabels{clusterv1.ClusterNameLabel: c.Name, "capk.cluster.x-k8s.io/template-kind": "extra-resource"})
		if err != nil {
			return err
		}
		for _, obj := range slices.DeleteFunc(list.Items, func(obj metav1.PartialObjectMetadata) bool { return len(obj.OwnerReferences) > 0 }) {
			troubled.add(obj.Name, trouble{kind.Kind, Warning, "it would no longer be deleted with the cluster", "give it an owner reference to the Cluster"})
		}
	}
	return nil
}
