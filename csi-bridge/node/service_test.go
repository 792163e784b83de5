package node

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/record"
)

func TestTheLowerOfThePluginsAndTheVMsLimitIsAdvertised(t *testing.T) {
	for _, c := range []struct{ plugin, vm, want int64 }{{240, 0, 240}, {240, 10, 10}, {3, 10, 3}, {0, 10, 10}, {0, 0, 0}} {
		service := NewService(Host{MaxVolumes: c.plugin}, record.Node{VM: "infra/vm", MaxVolumes: c.vm})
		NewWithT(t).Expect(service.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})).To(HaveField("MaxVolumesPerNode", c.want), "%+v", c)
	}
}
