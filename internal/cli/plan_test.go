package cli

import (
	"errors"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

type outcome struct {
	Output, Error string
	Status        int
}

func runPlan(t *testing.T, input string, args ...string) outcome {
	return execute(t, Plan(), input, args...)
}

func execute(t *testing.T, cmd *cobra.Command, input string, args ...string) outcome {
	var output strings.Builder
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(input))
	cmd.SetOut(&output)
	err := cmd.ExecuteContext(t.Context())
	if err == nil {
		return outcome{Output: output.String()}
	}
	result := outcome{Output: output.String(), Error: err.Error(), Status: 1}
	if exit, ok := errors.AsType[exitError](err); ok {
		result.Status = exit.status
	}
	return result
}

const planInput = `
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disk}, provisioner: topolvm.io,
 allowedTopologies: [{matchLabelExpressions: [{key: site, values: [a]}]}]}
---
{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachine, metadata: {name: m},
 spec: {virtualMachineTemplate: {spec: {template: {}, dataVolumeTemplates: [{metadata: {name: root}, spec: {pvc: {storageClassName: disk}}}]}}}}
`

func TestPlanPrintsItsContractInJSONAndYAML(t *testing.T) {
	g := NewWithT(t)
	result := runPlan(t, planInput, "-f", "-", "-o", "json")
	g.Expect(result.Status).To(BeZero())
	g.Expect(result.Output).To(MatchJSON(`{
		"machines": [{"kind": "KubevirtMachine", "name": "m", "region": "", "zone": "", "zones": [], "affinity": [],
			"reason": "disk root: class disk allows any zone, on hosts with site, which are not known", "error": "",
			"liveMigratable": {"status": "False", "reason": "InterfaceNotLiveMigratable",
				"message": "the pod network is bridged, and the VM would lose its address"},
			"restartObstacle": "disk root of class disk is bound to the hosts that hold it: TopoLVM keeps each volume on one host"}],
		"classes": [],
		"withheld": [{"infraClass": "disk", "reason": "NodeLocal",
			"message": "TopoLVM keeps each volume on one host, and such a volume cannot follow a live-migrated worker"}],
		"unmatched": [],
		"notes": ["class disk selects hosts by site; add the Nodes to the input to see where that leads"]}`))
	g.Expect(yaml.YAMLToJSON([]byte(runPlan(t, planInput, "-f", "-", "-o", "yaml").Output))).To(MatchJSON(result.Output))
	g.Expect(runPlan(t, planInput, "-f", "-", "--zone-keys", "site").Output).To(MatchRegexp(`KubevirtMachine/m +- +a +blocked +disk root`))
}

func TestPlanIsWholeWhenAMachineCannotBePlaced(t *testing.T) {
	g := NewWithT(t)
	result := runPlan(t, strings.Replace(planInput, "storageClassName: disk", `storageClassName: "gone\e[2J"`, 1), "-f", "-")
	g.Expect(result.Status).To(Equal(1))
	g.Expect(result.Output).To(And(ContainSubstring("CANNOT BE PLACED"), ContainSubstring("NodeLocal"), Not(ContainSubstring("\x1b"))))
}

func TestPlanNamesAQuantityOutOfBounds(t *testing.T) {
	const (
		huge   = `"1e-999999999"`
		ours   = `{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, metadata: {name: a}, `
		bridge = ours + `kind: StorageBridge, spec: {clusterName: a, limits: {storage: ` + huge + `}}}`
		node   = `{apiVersion: v1, kind: Node, metadata: {name: a}, status: {capacity: {memory: ` + huge + `}}}`
		vm     = ours + `kind: KubevirtMachine, spec: {virtualMachineTemplate: {spec: {template: {spec: {domain: {memory: {guest: ` + huge + `}}}}}}}}`
	)
	g := NewWithT(t)
	for input, field := range map[string]string{bridge: "spec.limits.storage", node: "status.capacity.memory"} {
		g.Expect(runPlan(t, input, "-f", "-")).To(And(HaveField("Status", 2), HaveField("Error", ContainSubstring(field))))
	}
	g.Expect(runPlan(t, vm, "-f", "-", "-o", "json")).To(And(HaveField("Status", 1), HaveField("Output", ContainSubstring("memory.guest must be a quantity"))))
}

func TestPlanExitsWithTwoForWhatItCannotRead(t *testing.T) {
	for message, args := range map[string][]string{
		"standard input, document 3": {"-f", "-"},
		"absent.yaml":                {"-f", "absent.yaml"},
		"put -f before":              {"a.yaml"},
		"unknown output format":      {"-f", "-", "-o", "xml"},
		"absent.kubeconfig":          {"--kubeconfig", "absent.kubeconfig"},
	} {
		NewWithT(t).Expect(runPlan(t, planInput+"---\n[", args...)).To(And(
			HaveField("Status", 2), HaveField("Output", ""), HaveField("Error", ContainSubstring(message))))
	}
}
