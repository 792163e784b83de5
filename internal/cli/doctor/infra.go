package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/accounts"
	"github.com/capi-berth/berth/internal/cli/credentials"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

func (e *examination) checkInfra(ctx context.Context, s site.Site, o *objects) {
	templates := o.vmTemplates(s.Credential())
	// The manager's own permissions and the local guard come with its install.
	installed := !e.Switch || s.SecretRef != nil
	e.subject = "Infra: " + e.reader.Describe(s)
	want, forBridge := credentials.ForManager(), ""
	_, ofBridge := s.Object.(*infrav1.StorageBridge)
	if ofBridge {
		want, forBridge = credentials.ForBridge(), " --for bridge"
	}
	var namespace string // It is known once the credential has been read.
	grant := func() string {
		if s.SecretRef == nil {
			return "run this as a user who may read the cluster and impersonate " + e.Manager
		}
		return fmt.Sprintf("against the infra cluster, apply the output of `berth credentials rbac -n %s%s`, and use the Secret from `berth credentials secret -n %[1]s%[2]s`", namespace, forBridge)
	}
	// A check reports only once it has read everything, as it is repeated until then.
	run := func(what, remedy string, severity Severity, check func(context.Context, *infracluster.Access) error) bool {
		err := e.reader.Read(ctx, s, func(infra *infracluster.Access) error {
			namespace = infra.Namespace()
			return check(ctx, infra)
		})
		if apierrors.IsForbidden(err) && namespace != "" {
			remedy = grant()
		}
		if err != nil {
			e.found(severity, fmt.Sprintf("%s: %v", what, err), remedy)
		}
		return err == nil
	}
	const again = "run doctor again once the infra cluster answers"
	if !run("cannot use KubeVirt", "install KubeVirt, or correct infraClusterSecretRef and its Secret", Broken, e.checkKubeVirt) {
		return
	}
	hasCDI := run("cannot use CDI", "install the Containerized Data Importer", Broken, e.checkCDI)
	if installed {
		run("cannot check the permissions", again, Warning, func(ctx context.Context, infra *infracluster.Access) error {
			return e.checkPermissions(ctx, infra, s, want, grant())
		})
	}
	run("cannot tell the version of Kubernetes", again, Warning, e.checkInfraKubernetes)
	if hasCDI {
		run("cannot tell the version of CDI", again, Warning, e.checkCDIVersion)
	}
	run("cannot tell the version or the gates of KubeVirt", again, Warning, func(ctx context.Context, infra *infracluster.Access) error {
		return e.checkInstallation(ctx, infra, templates)
	})
	if installed {
		run("cannot check the namespace guard", again, Warning, e.checkGuard)
	}
	run("cannot check the classes", again, Warning, func(ctx context.Context, infra *infracluster.Access) error {
		return e.checkClasses(ctx, infra, o.bridgesThrough(s.Credential()), len(o.clusters.Items) == 0)
	})
	run("cannot check the hosts", again, Warning, e.checkHosts)
	if ofBridge {
		return // Its credential makes no VM.
	}
	run("cannot check the network", again, Warning, func(ctx context.Context, infra *infracluster.Access) error {
		return e.checkNetwork(ctx, infra, templates)
	})
}

func (e *examination) checkKubeVirt(ctx context.Context, infra *infracluster.Access) error {
	_, err := infra.VMs().List(ctx, labels.Nothing())
	if err == nil {
		e.fine("KubeVirt answers")
	}
	return err
}

func (e *examination) checkCDI(ctx context.Context, infra *infracluster.Access) error {
	_, err := infra.DataVolumes().List(ctx, labels.Nothing())
	if err == nil {
		e.fine("CDI answers")
	}
	return err
}

func (e *examination) checkPermissions(ctx context.Context, infra *infracluster.Access, s site.Site, want credentials.Permissions, remedy string) error {
	connection, holder := infra.Connection, "the credential"
	if s.SecretRef == nil {
		config := rest.CopyConfig(e.config)
		config.Impersonate.UserName = e.Manager
		var err error
		if connection, err = infracluster.Open(ctx, config, infra.Namespace()); err != nil {
			return err
		}
		holder, remedy = e.Manager, "give doctor --remote-only if the manager has that, or --manager-user if it runs as another user; "+
			"otherwise bind this one to the ClusterRole berth-local-infra"
	}
	inNamespace, err := accounts.Missing(ctx, connection, infra.Namespace(), want.Namespaced)
	if err != nil {
		return err
	}
	clusterWide, err := accounts.Missing(ctx, connection, "", want.ClusterWide)
	if err != nil {
		return err
	}
	if missing := slices.Concat(inNamespace, clusterWide); len(missing) > 0 {
		e.found(Warning, holder+" may not: "+strings.Join(missing, "; "), remedy)
	} else {
		e.fine("%s has every permission", holder)
	}
	return nil
}

func (e *examination) checkInstallation(ctx context.Context, infra *infracluster.Access, templates []vmTemplate) error {
	installations, err := infra.Installations(ctx)
	if err != nil {
		return err
	}
	if len(installations) == 0 {
		e.found(Broken, "there is no KubeVirt object, so KubeVirt is not deployed", "create the KubeVirt object that its operator waits for")
		return nil
	}
	e.checkVersion(kubeVirt, installations[0].Status.ObservedKubeVirtVersion, nil)
	e.checkGates(&installations[0])
	e.checkDefaultBinding(&installations[0], templates)
	return nil
}

func (e *examination) checkInfraKubernetes(_ context.Context, infra *infracluster.Access) error {
	config, _ := infra.Config()
	e.checkKubernetes(infraKubernetes, config)
	return nil
}

func (e *examination) checkGuard(ctx context.Context, infra *infracluster.Access) error {
	switch err := infra.CheckNamespaceGuard(ctx); {
	case err == nil:
		e.fine("a namespace with volumes that are to be kept cannot be deleted")
	case infracluster.IsVerdict(err):
		text, remedy, _ := strings.Cut(err.Error(), "; ")
		e.found(Warning, text, remedy)
	default:
		return err
	}
	return nil
}
