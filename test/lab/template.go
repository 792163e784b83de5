package lab

import (
	"context"
	"os/exec"
	"strings"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Template chooses a file in templates/ and fills its variables.
type Template struct {
	// Flavor is empty for the default template.
	Flavor string
	// Variables are NAME=value, as in clusterctl's environment.
	Variables []string
}

// Generate returns the output of `clusterctl generate cluster`, with any further flags.
func (l *Lab) Generate(ctx context.Context, spec ClusterSpec, template Template, flags ...string) ([]byte, error) {
	file := strings.TrimSuffix("cluster-template-"+template.Flavor, "-") + ".yaml"
	cmd := exec.CommandContext(ctx, controlplane.Tool("clusterctl"), "generate", "cluster", spec.Name,
		"--from="+testenv.Path("templates", file),
		"--target-namespace="+spec.namespace(),
		"--kubeconfig="+l.Management.Kubeconfig,
	)
	cmd.Args = append(cmd.Args, flags...)
	cmd.Env = append([]string{"HOME=" + l.Path("clusterctl"), "CLUSTERCTL_DISABLE_VERSIONCHECK=true"}, template.Variables...)
	return controlplane.Output(cmd)
}

// CreateCluster applies a template as it is generated, and does not wait. Its KubeadmControlPlane takes most of a
// minute to come up, so a spec that needs only workers is better served by CreateHostedCluster.
func (l *Lab) CreateCluster(ctx context.Context, spec ClusterSpec, template Template) (*Cluster, error) {
	manifest, err := l.Generate(ctx, spec, template)
	if err != nil {
		return nil, err
	}
	if err := ensureNamespace(ctx, l.Management.Client, spec.namespace()); err != nil {
		return nil, err
	}
	return l.Cluster(spec), testenv.Apply(ctx, l.Management.Client, manifest)
}
