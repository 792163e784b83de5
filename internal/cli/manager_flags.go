package cli

import (
	"errors"
	goflag "flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
	logsv1 "k8s.io/component-base/logs/api/v1"
	"sigs.k8s.io/cluster-api/feature"
	capiflags "sigs.k8s.io/cluster-api/util/flags"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	clientconfig "sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/storagebridge"
	"github.com/capi-berth/berth/csi-bridge/deploy"
)

// infraGracePeriod covers a restart of an API server, and client-go's first three attempts to renew a watch.
const infraGracePeriod = 12 * time.Second

// managerFlags are CAPK's flags, so that its Deployment's arguments keep working, and Berth's own.
type managerFlags struct {
	config      controllers.Config
	controllers []string
	bridge      storagebridge.Options
	namespace   string
	qps         float32
	burst       int
	webhook     webhook.Options
	diagnostics capiflags.ManagerOptions
	logs        *logs.Options
}

func (f *managerFlags) register(fs *pflag.FlagSet) {
	manager := &f.config.Manager
	fs.StringSliceVar(&f.controllers, "controllers", f.reconcilerNames(), "The controllers to run")
	fs.StringVar(&f.namespace, "namespace", "", "Reconcile only the objects of this namespace")
	fs.StringVar(&f.config.WatchFilter, "watch-filter", "", "Reconcile only objects whose cluster.x-k8s.io/watch-filter label has this value")
	fs.IntVar(&f.config.Concurrency, "concurrency", 50, "How many objects of one kind and cluster are reconciled at once")
	manager.Cache.SyncPeriod = fs.Duration("sync-period", 10*time.Hour, "How often everything is reconciled although nothing changed")
	fs.Float32Var(&f.qps, "kube-api-qps", 500, "Requests a second to each API server, for each kind")
	fs.IntVar(&f.burst, "kube-api-burst", 1000, "Requests in a burst to each API server, for each kind")

	f.registerDriver(fs)
	registerKeys(fs, &f.config.Keys)
	registerPolicy(fs, &f.config.Policy)

	manager.LeaderElectionID, manager.LeaderElectionReleaseOnCancel = "controller-leader-election-berth", true
	fs.BoolVar(&manager.LeaderElection, "leader-elect", false, "Act only while holding the lease")
	fs.StringVar(&manager.LeaderElectionNamespace, "leader-elect-namespace", managerNamespace(), "Namespace of the lease")
	manager.LeaseDuration = fs.Duration("leader-elect-lease-duration", 15*time.Second, "How long others wait for a silent leader")
	manager.RenewDeadline = fs.Duration("leader-elect-renew-deadline", 10*time.Second, "How long the leader tries to renew before it gives up")
	manager.RetryPeriod = fs.Duration("leader-elect-retry-period", 2*time.Second, "Time between attempts on the lease")

	fs.StringVar(&manager.HealthProbeBindAddress, "health-addr", ":9440", "Address of /healthz and /readyz")
	fs.IntVar(&f.webhook.Port, "webhook-port", 9443, "Port of the webhook server")
	fs.StringVar(&f.webhook.CertDir, "webhook-cert-dir", "", "Folder with the webhook server's tls.crt and tls.key")
	fs.String("metrics-bind-addr", "", "")
	_ = fs.MarkDeprecated("metrics-bind-addr", "it has no effect, as in CAPK; use --diagnostics-address")
	capiflags.AddManagerOptions(fs, &f.diagnostics)
	feature.MutableGates.AddFlag(fs)

	f.logs = logs.NewOptions()
	logsv1.AddFlags(f.logs, fs)
	kubeconfig := goflag.NewFlagSet("", goflag.ContinueOnError)
	clientconfig.RegisterFlags(kubeconfig)
	fs.AddGoFlagSet(kubeconfig)
}

func (f *managerFlags) registerDriver(fs *pflag.FlagSet) {
	fs.StringVar(&f.bridge.Image, "csi-image", "", "Berth's image, which runs the CSI driver of a StorageBridge that names none")
	f.bridge.Sidecars = deploy.DefaultSidecars
	for name, image := range f.sidecars() {
		fs.StringVar(image, name+"-image", *image, "The image of "+name+", for a StorageBridge that names none")
	}
	fs.IntVar(&f.bridge.RolloutConcurrency, "csi-rollout-concurrency", 3, "How many StorageBridges get a new CSI driver at a time; with 0, all wait")
	// A DaemonSet rolls in ten to twenty steps, each of which pulls the image.
	fs.DurationVar(&f.bridge.RolloutTimeout, "csi-rollout-timeout", 15*time.Minute, "How long a StorageBridge may take to get a new CSI driver ready, before that stops the rollout")
}

func (f *managerFlags) sidecars() map[string]*string {
	images := &f.bridge.Sidecars
	return map[string]*string{
		"csi-provisioner": &images.Provisioner, "csi-attacher": &images.Attacher, "csi-resizer": &images.Resizer, "csi-snapshotter": &images.Snapshotter,
	}
}

func (f *managerFlags) checkDriver() error {
	images := f.sidecars()
	images["csi"] = &f.bridge.Image
	for name, image := range images {
		if strings.ContainsFunc(*image, unicode.IsSpace) {
			return fmt.Errorf("--%s-image: %q has white space, which no image's name has", name, *image)
		}
	}
	if f.bridge.RolloutConcurrency < 0 {
		return errors.New("--csi-rollout-concurrency must not be negative")
	}
	if f.bridge.RolloutTimeout <= 0 {
		return errors.New("--csi-rollout-timeout must be more than 0")
	}
	return nil
}

// hasCertificate is false only if no folder is named and controller-runtime's default, which CAPK uses, holds none.
func (f *managerFlags) hasCertificate() bool {
	_, err := os.Stat(filepath.Join(os.TempDir(), "k8s-webhook-server", "serving-certs", "tls.crt"))
	return f.webhook.CertDir != "" || !errors.Is(err, os.ErrNotExist)
}

// complete returns the configuration that the parsed flags describe.
func (f *managerFlags) complete() (controllers.Config, error) {
	config := f.config
	config.InfraGracePeriod = infraGracePeriod
	if config.Concurrency < 1 {
		return config, errors.New("--concurrency must be at least 1")
	}
	if err := f.checkDriver(); err != nil {
		return config, err
	}
	tlsOptions, metrics, err := capiflags.GetManagerOptions(f.diagnostics)
	if err != nil {
		return config, err
	}
	f.webhook.TLSOpts = tlsOptions
	config.Manager.Metrics, config.Manager.WebhookServer = *metrics, webhook.NewServer(f.webhook)
	if f.namespace != "" {
		config.Manager.Cache.DefaultNamespaces = map[string]cache.Config{f.namespace: {}}
	}
	return config, nil
}
