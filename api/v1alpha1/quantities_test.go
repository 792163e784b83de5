package v1alpha1_test

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func TestATemplatesCapacityOutOfBoundsStopsNoWatch(t *testing.T) {
	g, template := NewWithT(t), &infrav1.KubevirtMachineTemplate{}
	g.Expect(json.Unmarshal([]byte(`{"status": {"capacity": {"cpu": "2", "memory": "1e-999999999"}}}`), template)).To(Succeed())
	g.Expect(template.Status.Capacity.Cpu().Value()).To(BeEquivalentTo(2))
	g.Expect(template.Status.Capacity.Memory().Sign()).To(Equal(-1))
}
