package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/capi-berth/berth/internal/cli/manifest"
	"github.com/capi-berth/berth/internal/cli/plan"
	"github.com/capi-berth/berth/internal/cli/printable"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

type planFlags struct {
	files     []string
	output    string
	keys      topology.Keys
	cluster   clusterFlags
	namespace string
	policy    infracluster.Policy
}

// Plan returns `berth plan`.
func Plan() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan [-f FILE|DIR|-]...",
		Short: "Show where machines would run and which classes tenants would get",
		Long: "Show where machines would run and which classes tenants would get, and why. Nothing is changed.\n\n" +
			"With -f it needs no cluster; without, it reads the current kubeconfig's.\n" +
			"The exit status is 1 if a machine cannot be placed, and 2 if the input cannot be read.",
		Example: "  berth plan -f examples/linstor.yaml\n  kubectl get storageclasses -o yaml | berth plan -f - -f cluster.yaml -o json",
		Args:    noArgs("put -f before each file"),
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	fs := cmd.Flags()
	fs.StringArrayVarP(&f.files, "filename", "f", nil, "A YAML or JSON file, a folder of them, or - for standard input; may be repeated")
	fs.StringVarP(&f.output, "output", "o", "table", "table, json or yaml")
	fs.StringVarP(&f.namespace, "namespace", "n", "", "Without -f: read only this namespace")
	f.cluster.register(fs, "management")
	registerKeys(fs, &f.keys)
	registerPolicy(fs, &f.policy)
	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	write, ok := plan.Formats[f.output]
	if !ok {
		return exitError{2, fmt.Errorf("unknown output format %q; use table, json or yaml", f.output)}
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	source, err := f.source(ctx, cmd)
	if err != nil {
		return exitError{2, errors.New(printable.Line(err.Error()))}
	}
	p := plan.Make(ctx, source, f.keys)
	if err := write(cmd.OutOrStdout(), p); err != nil {
		return err
	}
	if p.Incomplete {
		return exitError{2, errors.New("the plan is incomplete, as an infra cluster could not be read or has too many classes")}
	}
	if p.Unplaced() > 0 {
		return fmt.Errorf("%d of %d machines cannot be placed", p.Unplaced(), len(p.Machines))
	}
	return nil
}

func (f *planFlags) source(ctx context.Context, cmd *cobra.Command) (plan.Source, error) {
	if !cmd.Flags().Changed("filename") {
		return f.live(ctx)
	}
	// Standard input may never end, and a read of it does not heed Ctrl-C.
	reader, done := manifest.NewReader(plan.FileKinds...), make(chan error, 1)
	go func() { done <- f.read(cmd, reader) }()
	select {
	case <-ctx.Done():
		return nil, errors.New("interrupted while reading the input")
	case err := <-done:
		for _, warning := range reader.Warnings {
			cmd.PrintErrln("berth: warning:", printable.Line(warning))
		}
		return plan.Files(reader.Objects), cmp.Or(err, plan.CheckSize(reader.Objects))
	}
}

func (f *planFlags) read(cmd *cobra.Command, reader *manifest.Reader) (err error) {
	for _, path := range f.files {
		if path == "-" {
			err = reader.Read("standard input", cmd.InOrStdin())
		} else {
			err = reader.ReadPath(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *planFlags) live(ctx context.Context) (plan.Source, error) {
	config, err := f.cluster.config()
	if errors.Is(err, errNoKubeconfig) {
		return nil, errors.New("there is no kubeconfig; name files with -f, or a cluster with --kubeconfig")
	} else if err != nil {
		return nil, err
	}
	return plan.Cluster(ctx, config, f.namespace, f.policy)
}
