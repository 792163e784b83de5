package doctor_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/cli"
	"github.com/capi-berth/berth/internal/cli/doctor"
)

func TestTheJSONHasTheDocumentedFieldsAndTheGravestSeverity(t *testing.T) {
	g := NewWithT(t)
	var output bytes.Buffer
	g.Expect(doctor.Formats["json"](&output, []doctor.Finding{
		{Subject: "s", Severity: doctor.Warning, Text: "a\nb", Remedy: "r", Objects: []string{"Kind/name"}},
		{Subject: "s", Severity: doctor.Waiting, Text: "c", Remedy: "r"},
		{Subject: "s", Severity: doctor.Fine, Text: "d"},
	})).To(Succeed())
	g.Expect(output.String()).To(MatchJSON(`{"result": "warning", "findings": [
		{"subject": "s", "severity": "warning", "text": "a\nb", "remedy": "r", "objects": ["Kind/name"]},
		{"subject": "s", "severity": "waiting", "text": "c", "remedy": "r"},
		{"subject": "s", "severity": "ok", "text": "d"}]}`))
}

func TestTheJSONIsWholeAlthoughSomethingIsBroken(t *testing.T) {
	g, kubeconfig := NewWithT(t), filepath.Join(t.TempDir(), "kubeconfig")
	g.Expect(os.WriteFile(kubeconfig, server.Kubeconfig, 0o600)).To(Succeed())
	run := func(format string) ([]byte, error) {
		var output bytes.Buffer
		cmd := cli.Doctor()
		cmd.SilenceUsage, cmd.SilenceErrors = true, true
		cmd.SetArgs([]string{"--kubeconfig", kubeconfig, "-n", server.Namespace(t), "-o", format})
		cmd.SetOut(&output)
		err := cmd.ExecuteContext(t.Context())
		return output.Bytes(), err
	}
	output, err := run("json")
	g.Expect(err).To(MatchError(ContainSubstring("found something broken")))
	var report doctor.Report
	g.Expect(json.Unmarshal(output, &report)).To(Succeed())
	g.Expect(report).To(And(HaveField("Result", doctor.Broken), HaveField("Findings", find(doctor.Broken, "no StorageClass can follow"))))
	g.Expect(run("yaml")).Error().To(MatchError(ContainSubstring(`"yaml"; use text or json`)))
}
