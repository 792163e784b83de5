package controller_test

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/pflag"

	"github.com/capi-berth/berth/csi-bridge/controller"
)

func TestRenderedArgumentsGiveTheSameOptionsBack(t *testing.T) {
	g := NewWithT(t)
	want := controller.Options{
		Endpoint: "unix:///run/csi.sock", HTTPAddress: ":8080", ConfigFile: "/etc/policy",
		ClusterID: "id", ClusterName: "prod", ClusterNamespace: "team",
		InfraKubeconfig: "/etc/infra", InfraNamespace: "vms", VolumePrefix: "disk",
		LegacyLabels:     map[string]string{"csi-driver/cluster": "prod", "empty": ""},
		TenantKubeconfig: "/etc/tenant", LeaseNamespace: "berth", LeaseHolder: "pod",
	}
	var got controller.Options
	flags := pflag.NewFlagSet("controller", pflag.ContinueOnError)
	got.AddFlags(flags)
	g.Expect(got.Validate()).To(MatchError("--config is required"))
	g.Expect(flags.Parse(want.Args())).To(Succeed())
	g.Expect(got).To(Equal(want))
	g.Expect(want.Args()).To(ContainElement("--lease-holder=pod"))
	g.Expect(got.Validate()).To(Succeed())
}

func TestBadOptionsStopTheStartWithTheCause(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	file := func(name, text string) string {
		path := filepath.Join(dir, name)
		g.Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
		return path
	}
	// Each start fails before it would dial this.
	kubeconfig := file("kubeconfig", `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}]}`)
	for cause, spoil := range map[string]func(*controller.Options){
		"is empty":         func(o *controller.Options) { o.ConfigFile = file("empty", "") },
		"no configuration": func(o *controller.Options) { o.TenantKubeconfig = file("empty", "") },
		"no such file":     func(o *controller.Options) { o.InfraKubeconfig = filepath.Join(dir, "absent") },
		"volume prefix":    func(o *controller.Options) { o.VolumePrefix = "Not_A_Label" },
		"volume labels":    func(o *controller.Options) { o.LegacyLabels = map[string]string{"a b": "c"} },
		"unix socket":      func(*controller.Options) {},
	} {
		options := controller.Options{
			Endpoint: "nowhere", ConfigFile: file("config", "{}"), ClusterID: "id", ClusterName: "prod", ClusterNamespace: "team",
			InfraKubeconfig: kubeconfig, InfraNamespace: "vms", VolumePrefix: "pvc", TenantKubeconfig: kubeconfig,
		}
		spoil(&options)
		g.Expect(controller.Run(t.Context(), options)).To(MatchError(ContainSubstring(cause)))
	}
}
