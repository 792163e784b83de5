package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	logsv1 "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // For --logging-format=json.
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/cluster"
	"github.com/capi-berth/berth/controllers/credential"
	"github.com/capi-berth/berth/controllers/disruption"
	"github.com/capi-berth/berth/controllers/gauges"
	"github.com/capi-berth/berth/controllers/machine"
	"github.com/capi-berth/berth/controllers/network"
	"github.com/capi-berth/berth/controllers/relocation"
	"github.com/capi-berth/berth/controllers/retention"
	"github.com/capi-berth/berth/controllers/template"
	"github.com/capi-berth/berth/controllers/webhooks"
	"github.com/capi-berth/berth/internal/version"
)

// gcPercent keeps the heap near what the caches hold. The manager mostly waits, so it can spare the time.
const gcPercent = 20

// reconcilers are the choices of --controllers.
func (f *managerFlags) reconcilers() map[string]controllers.Setup {
	return map[string]controllers.Setup{
		"cluster":       cluster.Setup,
		"evacuation":    disruption.Setup,
		"machine":       machine.Setup,
		"network":       network.Setup,
		"template":      template.Setup,
		"relocation":    relocation.Setup,
		"storagebridge": controllers.Together(f.bridge.Setup, retention.Setup),
	}
}

// Manager returns `berth manager`.
func Manager() *cobra.Command {
	flags := &managerFlags{}
	cmd := &cobra.Command{
		Use:   "manager",
		Short: "Run the controllers",
		Long:  "Run the controllers against the management cluster that --kubeconfig, KUBECONFIG or the Pod's ServiceAccount gives.",
		Args:  cobra.NoArgs,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			if err := logsv1.ValidateAndApply(flags.logs, nil); err != nil {
				return exitError{2, err}
			}
			ctrl.SetLogger(klog.Background())
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return runManager(cmd.Context(), flags) },
	}
	flags.register(cmd.Flags())
	return cmd
}

func runManager(ctx context.Context, flags *managerFlags) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	setups, err := flags.chosenReconcilers()
	if err != nil {
		return exitError{2, err}
	}
	if len(setups) > 0 {
		reported := gauges.Options{Machines: slices.Contains(flags.controllers, "machine"), Bridges: slices.Contains(flags.controllers, "storagebridge")}
		setups = append(setups, credential.Setup, reported.Setup)
	}
	if flags.hasCertificate() {
		setups = append(setups, webhooks.Setup)
	} else {
		ctrl.Log.Info("Serving no webhooks, as there is no certificate; see --webhook-cert-dir")
	}
	config, err := flags.complete()
	if err != nil {
		return exitError{2, err}
	}
	management, err := ctrl.GetConfig()
	if err != nil {
		return fmt.Errorf("finding the management cluster: %w", err)
	}
	management.QPS, management.Burst, management.UserAgent = flags.qps, flags.burst, "berth/"+version.String()
	// The API server warns of CAPK's finalizer names on every write that adds one.
	management.WarningHandlerWithContext = log.NewKubeAPIWarningLogger(log.KubeAPIWarningLoggerOptions{Deduplicate: true})

	mgr, err := controllers.NewManager(ctx, management, config, setups...)
	if err != nil {
		return err
	}
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	ctrl.Log.Info("Starting", "version", version.String(), "controllers", flags.controllers)
	return mgr.Start(ctx)
}

func (f *managerFlags) reconcilerNames() []string { return slices.Sorted(maps.Keys(f.reconcilers())) }

func (f *managerFlags) chosenReconcilers() ([]controllers.Setup, error) {
	var setups []controllers.Setup
	for _, name := range slices.Compact(slices.Sorted(slices.Values(f.controllers))) {
		setup, ok := f.reconcilers()[name]
		if !ok {
			return nil, fmt.Errorf("--controllers: there is no %q; choose from %s", name, strings.Join(f.reconcilerNames(), ", "))
		}
		setups = append(setups, setup)
	}
	return setups, nil
}
