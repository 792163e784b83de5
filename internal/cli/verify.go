package cli

import (
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/cli/manifest"
	"github.com/capi-berth/berth/internal/cli/printable"
	"github.com/capi-berth/berth/internal/cli/verify"
)

const (
	verifyImage = "quay.io/kubevirt/cirros-container-disk-demo:v1.8.4"
	// maxVerifySize keeps twice the size, with its overhead, far from overflowing.
	maxVerifySize = 1 << 50
)

type verifyFlags struct {
	verify.Options
	cluster        clusterFlags
	output, bridge string
	memory, size   resource.QuantityValue
}

// Verify returns `berth verify`.
func Verify() *cobra.Command {
	f := verifyFlags{
		memory: resource.QuantityValue{Quantity: resource.MustParse("256Mi")},
		size:   resource.QuantityValue{Quantity: resource.MustParse("1Gi")},
	}
	cmd := &cobra.Command{
		Use:   "verify -n NAMESPACE",
		Short: "Try an infra cluster's storage for real, with small VMs",
		Long: "For each class that tenants would get, provision a volume, attach it to a small VM, migrate that VM, and then expand,\n" +
			"snapshot, restore and detach the volume. It touches only what it makes, and removes that again, also after Ctrl-C.\n\n" +
			"The exit status is 1 if a step failed, and 2 if it could not begin, was interrupted, or had to leave out a step that applies.",
		Example: "  berth verify -n vms --context infra\n  berth verify -n vms --class replicated --image registry.example/cirros -o json",
		Args:    noArgs("put --class before each class"),
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	fs := cmd.Flags()
	f.cluster.register(fs, "infra")
	fs.StringVarP(&f.Namespace, "namespace", "n", "", "The infra namespace in which to make the VMs and volumes")
	fs.StringVarP(&f.output, "output", "o", "table", "table or json")
	fs.StringSliceVar(&f.Classes, "class", nil, "Try only this infra class, even if it would be withheld; may be repeated")
	fs.StringVar(&f.bridge, "bridge", "", "A file with the StorageBridge whose rules choose the classes, instead of one with defaults")
	fs.StringVar(&f.Image, "image", verifyImage, "The container disk that the VMs boot")
	fs.Var(&f.memory, "memory", "The memory of each VM")
	fs.Var(&f.size, "size", "The size of each volume, which is then doubled")
	fs.DurationVar(&f.Timeout, "timeout", 10*time.Minute, "How long each step may take")
	fs.DurationVar(&f.CleanupTimeout, "cleanup-timeout", 5*time.Minute, "How long to wait for a class's objects to go")
	fs.IntVar(&f.Retries, "retries", 8, "How often to repeat a step after an error that may pass, with pauses that grow from 1 s to 30 s")
	fs.IntVar(&f.Parallel, "parallel", 4, "How many classes to try at a time")
	fs.BoolVar(&f.AllowLeftovers, "allow-leftovers", false, "Also try classes with the policy Retain whose storage the credential may not remove")
	registerKeys(fs, &f.Keys)
	return cmd
}

func (f *verifyFlags) run(cmd *cobra.Command) error {
	if err := f.complete(cmd); err != nil {
		return exitError{2, err}
	}
	config, err := f.cluster.config()
	if err != nil {
		return exitError{2, err}
	}
	// Neither a closed terminal nor the end of a reader such as tee may end the process before it has cleaned up.
	ctx := cmd.Context()
	signal.Ignore(syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) {
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}

	report, err := verify.Run(ctx, config, f.Options)
	if err != nil {
		return exitError{2, errors.New("nothing was tried: " + printable.Line(err.Error()))}
	}
	if err := verify.Formats[f.output](cmd.OutOrStdout(), report); err != nil {
		return exitError{2, err}
	}
	switch report.Result {
	case verify.Failed:
		return fmt.Errorf("%d of %d classes failed", report.Count(verify.Failed), len(report.Classes))
	case verify.Incomplete:
		return exitError{2, fmt.Errorf("%d of %d classes were not tried to the end", report.Count(verify.Incomplete), len(report.Classes))}
	default:
		return nil
	}
}

// complete checks the flags, and fills in the options that follow from them.
func (f *verifyFlags) complete(cmd *cobra.Command) error {
	f.Memory, f.Size, f.Progress = f.memory.Quantity, f.size.Quantity, cmd.ErrOrStderr()
	switch causes := validation.IsDNS1123Label(f.Namespace); {
	case f.Namespace == "":
		return errors.New("name the infra namespace for the VMs and volumes with -n")
	case len(causes) > 0:
		return fmt.Errorf("--namespace %q is not a namespace: %s", f.Namespace, strings.Join(causes, "; "))
	case verify.Formats[f.output] == nil:
		return fmt.Errorf("unknown output format %q; use table or json", f.output)
	case f.Image == "" || strings.ContainsAny(f.Image, " \t\n"):
		return fmt.Errorf("--image %q is not the name of an image", f.Image)
	case f.Memory.CmpInt64(1<<20) < 0:
		return fmt.Errorf("--memory %s is less than 1Mi; give it a unit, as in 256Mi", &f.Memory)
	case f.Size.Sign() <= 0 || f.Size.CmpInt64(maxVerifySize) > 0 || f.Size.Value()%volumes.Alignment != 0:
		return fmt.Errorf("--size %s must be a whole number of Mi, from 1Mi to 1Pi", &f.Size)
	case f.Timeout <= 0 || f.CleanupTimeout <= 0:
		return errors.New("--timeout and --cleanup-timeout must be more than 0")
	case f.Retries < 0:
		return errors.New("--retries must not be negative")
	case f.Parallel < 1:
		return errors.New("--parallel must be at least 1")
	case cmd.Flags().Changed("class") && len(f.Classes) == 0:
		return errors.New("--class names no class")
	case cmd.Flags().Changed("bridge"):
		return f.readBridge()
	}
	return nil
}

func (f *verifyFlags) readBridge() error {
	reader := manifest.NewReader(infrav1.GroupVersion.WithKind("StorageBridge"))
	if err := reader.ReadPath(f.bridge); err != nil {
		return errors.New("--bridge: " + printable.Line(err.Error()))
	}
	if len(reader.Objects) != 1 {
		return fmt.Errorf("--bridge %q must hold one StorageBridge, and holds %d", f.bridge, len(reader.Objects))
	}
	f.Bridge = reader.Objects[0].(*infrav1.StorageBridge).Spec
	return nil
}
