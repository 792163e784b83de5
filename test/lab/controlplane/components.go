package controlplane

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capi-berth/berth/internal/testenv"
)

// StartControllerManager starts kube-controller-manager, and waits until Pods can be made in the default namespace.
func (a *APIServer) StartControllerManager(ctx context.Context, args ...string) (*Process, error) {
	process, err := a.startComponent("controller-manager", append([]string{
		"--root-ca-file=" + a.path("ca.crt"),
		"--service-account-private-key-file=" + a.path("sa.key"),
		// These two let `kubeadm join` find the cluster and get its certificate.
		"--controllers=*,bootstrap-signer-controller",
		"--cluster-signing-cert-file=" + a.path("ca.crt"), "--cluster-signing-key-file=" + a.path("ca.key"),
		// The default is a folder under /usr/libexec, which it would create.
		"--flex-volume-plugin-dir=" + a.path("flexvolume"),
	}, args...))
	if err != nil {
		return nil, err
	}
	return process, process.Await(ctx, func(ctx context.Context) error {
		return a.Client.Get(ctx, client.ObjectKey{Namespace: "default", Name: "default"}, &corev1.ServiceAccount{})
	})
}

// StartScheduler starts kube-scheduler. Nothing needs to wait for it: Pods do.
func (a *APIServer) StartScheduler() (*Process, error) {
	// A claim's binding can wake its Pod before the scheduler's volume cache has it, and in a quiet cluster nothing wakes the Pod
	// again. The default of five minutes is as long as a spec waits.
	return a.startComponent("scheduler", []string{"--pod-max-in-unschedulable-pods-duration=10s"})
}

// StartSnapshotController starts snapshot-controller, which needs the snapshot CRDs. By default it would mend a lost
// write only after minutes.
func (a *APIServer) StartSnapshotController() (*Process, error) {
	return a.supervisor.Start(Command{
		Name: a.Name + "-snapshot-controller",
		Path: Tool("snapshot-controller"),
		Args: []string{"--kubeconfig=" + a.Kubeconfig, "--kube-api-qps=500", "--kube-api-burst=1000", "--resync-period=30s", "--retry-interval-max=30s"},
		Env:  a.supervisor.ToolEnv,
	})
}

func (a *APIServer) startComponent(name string, args []string) (*Process, error) {
	return a.supervisor.Start(Command{
		Name: a.Name + "-" + name,
		Path: Tool("kube-" + name),
		Args: append([]string{
			"--kubeconfig=" + a.Kubeconfig,
			"--leader-elect=false",
			"--secure-port=0",
			"--kube-api-qps=500",
			"--kube-api-burst=1000",
		}, args...),
		Env: a.supervisor.ToolEnv,
	})
}

// InstallCRDs installs sets of CRDs and waits until they are served. Do it before starting the controller manager,
// whose garbage collector looks for new kinds only twice a minute.
func (a *APIServer) InstallCRDs(sets ...testenv.CRDs) error {
	options := envtest.CRDInstallOptions{ErrorIfPathMissing: true, MaxTime: readyTimeout}
	for _, set := range sets {
		options.Paths = append(options.Paths, testenv.Path(string(set)))
	}
	if _, err := envtest.InstallCRDs(a.Config, options); err != nil {
		return fmt.Errorf("installing CRDs in %s: %w", a.Name, err)
	}
	return nil
}
