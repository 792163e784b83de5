package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// What the lab's release is called.
const (
	ReleaseVersion = "v0.1.0-lab"
	ReleaseImage   = releaseRepository + ":" + ReleaseVersion

	releaseRepository = "registry.invalid/berth"
)

// Release is the output of `make release` for this machine's platform, with a clusterctl that needs no network.
type Release struct {
	Dir, Binary, Chart string

	home      string
	providers []provider
}

// BuildRelease runs `make release`, and puts Cluster API's own providers into a local repository beside it.
func (l *Lab) BuildRelease(ctx context.Context) (r *Release, err error) {
	dir := l.Path("release")
	r = &Release{
		Dir:    dir,
		Binary: filepath.Join(dir, "berth-"+runtime.GOOS+"-"+runtime.GOARCH),
		Chart:  filepath.Join(dir, "berth-"+strings.TrimPrefix(ReleaseVersion, "v")+".tgz"),
		home:   l.Path("operator"),
	}
	_, err = controlplane.Output(exec.CommandContext(ctx, "make", "-C", testenv.Path(), "release",
		"DIST="+dir, "VERSION="+ReleaseVersion, "IMAGE="+ReleaseImage, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH))
	if err != nil {
		return nil, err
	}
	if r.providers, err = renderProviders(ctx); err != nil {
		return nil, err
	}
	return r, r.configureClusterctl(ctx, l)
}

// repository is an entry of clusterctl's configuration.
type repository struct {
	Name string `json:"name"`
	Type string `json:"type"`
	URL  string `json:"url"`
}

func (r *Release) configureClusterctl(ctx context.Context, l *Lab, others ...repository) error {
	module, version, err := clusterAPIModule(ctx)
	if err != nil {
		return err
	}
	metadata, err := os.ReadFile(filepath.Join(module, "metadata.yaml"))
	if err != nil {
		return err
	}
	repositories := []repository{
		{"berth", "InfrastructureProvider", filepath.Join(r.Dir, "infrastructure-berth", ReleaseVersion, "infrastructure-components.yaml")},
	}
	for _, p := range r.providers {
		components, err := p.components.AsYaml()
		if err != nil {
			return err
		}
		folder := filepath.Join("operator", p.label, version)
		if p.repository.URL, err = l.WriteFile(filepath.Join(folder, "components.yaml"), components); err != nil {
			return err
		}
		if _, err := l.WriteFile(filepath.Join(folder, "metadata.yaml"), metadata); err != nil {
			return err
		}
		repositories = append(repositories, p.repository)
	}
	config, err := yaml.Marshal(map[string]any{
		"providers":    append(repositories, others...),
		"cert-manager": map[string]any{"url": testenv.Path(string(certManagerCRDs), "crds.yaml"), "externallyProvisioned": true},
	})
	if err == nil {
		_, err = l.WriteFile(filepath.Join("operator", ".config", "cluster-api", "clusterctl.yaml"), config)
	}
	return err
}

// Clusterctl runs clusterctl against a server, with variables as NAME=value, and returns its output.
func (r *Release) Clusterctl(ctx context.Context, server *controlplane.APIServer, variables []string, args ...string) ([]byte, error) {
	return r.run(ctx, server, "clusterctl", append([]string{"CLUSTERCTL_DISABLE_VERSIONCHECK=true"}, variables...), args)
}

// Environment gives a shell the lab's programs, this release's clusterctl configuration, and a kubeconfig.
func (r *Release) Environment(server *controlplane.APIServer) []string {
	return append(Environment(server), "HOME="+r.home)
}

// Environment gives a shell the lab's programs and a kubeconfig.
func Environment(server *controlplane.APIServer) []string {
	return []string{
		"PATH=" + controlplane.Tool("") + ":" + filepath.Dir(Binary()) + ":" + os.Getenv("PATH"),
		"KUBECONFIG=" + server.Kubeconfig, "CLUSTERCTL_DISABLE_VERSIONCHECK=true",
	}
}

// Helm runs helm against a server, and returns its output.
func (r *Release) Helm(ctx context.Context, server *controlplane.APIServer, args ...string) ([]byte, error) {
	return r.run(ctx, server, "helm", nil, args)
}

func (r *Release) run(ctx context.Context, server *controlplane.APIServer, tool string, env, args []string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, controlplane.Tool(tool), args...)
	cmd.Env = append([]string{"HOME=" + r.home, "KUBECONFIG=" + server.Kubeconfig}, env...)
	out, err := controlplane.Output(cmd)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", strings.Join(args, " "), err)
	}
	return out, nil
}
