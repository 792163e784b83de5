package e2e_test

import (
	"context"
	"encoding/json"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/capi-berth/berth/internal/cli/doctor"
	"github.com/capi-berth/berth/test/lab"
)

// diagnose runs `berth doctor -o json`, and holds its exit status to its result.
func diagnose(ctx context.Context, args ...string) (report doctor.Report) {
	GinkgoHelper()
	output, status := runBerth(ctx, append([]string{"doctor", "-o", "json", "--kubeconfig", theLab.Management.Kubeconfig}, args...)...)
	Expect(json.Unmarshal([]byte(output), &report)).To(Succeed(), output)
	if report.Result == doctor.Broken {
		Expect(status).To(Equal(1), output)
	} else {
		Expect(status).To(BeZero(), output)
	}
	return report
}

func haveFinding(severity doctor.Severity, words string) types.GomegaMatcher {
	return ContainElement(And(HaveField("Severity", severity), HaveField("Text", ContainSubstring(words))))
}

var _ = It("Doctor sees a cluster of the default flavour wait, and then gives no warning", Label("fleet"), func(ctx context.Context) {
	cluster := must(theLab.CreateCluster(ctx, lab.ClusterSpec{Name: "sound"}, lab.Template{Variables: []string{"WORKER_MACHINE_COUNT=1"}}))
	DeferCleanup(cluster.Delete)
	Expect(cluster.StartDriver(ctx)).To(Succeed())

	var results []doctor.Severity
	Eventually(ctx, func(g Gomega) {
		machines, _ := cluster.Machines(ctx, nil)
		report := diagnose(ctx, "-n", cluster.Namespace)
		Expect(report.Findings).NotTo(ContainElement(HaveField("Severity", BeElementOf(doctor.Warning, doctor.Broken))))
		results = append(results, report.Result)

		g.Expect(machines).To(And(HaveLen(2), HaveEach(HaveField("Node", Not(BeNil())))))
		g.Expect(report.Findings).To(And(HaveEach(HaveField("Severity", doctor.Fine)), haveFinding(doctor.Fine, "not set up to live-migrate")))
	}).WithPolling(3 * time.Second).Should(Succeed())
	Expect(results).To(ContainElement(doctor.Waiting))
})
