package controllertest

import (
	"slices"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Metric sums those series of one of this process's metrics that have all the label values. A histogram gives its count.
func (f *Fixture) Metric(name string, values ...string) (sum float64) {
	families, err := metrics.Registry.Gather()
	f.Expect(err).NotTo(HaveOccurred())
	for _, family := range families {
		for _, series := range family.GetMetric() {
			missing := slices.Clone(values)
			for _, label := range series.GetLabel() {
				missing = slices.DeleteFunc(missing, func(value string) bool { return value == label.GetValue() })
			}
			if family.GetName() == name && len(missing) == 0 {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

// AwaitSteady returns once a count has stayed the same for two seconds.
func (f *Fixture) AwaitSteady(count func() float64) {
	f.T.Helper()
	last := count()
	f.Eventually(func() bool {
		before := last
		last = count()
		return last == before
	}).WithPolling(500 * time.Millisecond).MustPassRepeatedly(5).Should(BeTrue())
}
