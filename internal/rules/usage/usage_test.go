package usage_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/usage"
)

func TestOnlyWhatIsRequestedIsHeldToItsLimits(t *testing.T) {
	g := NewWithT(t)
	limits := infrav1.StorageAmounts{
		Amounts: infrav1.Amounts{Storage: new(resource.MustParse("10Gi")), Snapshots: new(int32(1))},
		Classes: []infrav1.ClassAmounts{{InfraClass: "fast", Amounts: infrav1.Amounts{Volumes: new(int32(1))}}},
	}
	used := usage.Usage{"fast": {Bytes: 4 << 30, Volumes: 1, Snapshots: 3}, "slow": {Bytes: 4 << 30, Volumes: 7}}

	g.Expect(used.Admit(limits, usage.Usage{"slow": {Bytes: 2 << 30, Volumes: 1}})).To(Succeed())
	g.Expect(used.Admit(limits, usage.Usage{"fast": {Bytes: 2 << 30}})).To(Succeed())
	g.Expect(used.Admit(limits, usage.Usage{"slow": {Bytes: 3 << 30}})).To(MatchError(HaveSuffix("limit of storage is 10Gi, with 8Gi in use and 3Gi more requested")))
	g.Expect(used.Admit(limits, usage.Usage{"fast": {Volumes: 1}})).To(MatchError(ContainSubstring("limit of volumes for infra class fast is 1, with 1 in use")))
	g.Expect(used.Admit(limits, usage.Usage{"slow": {Snapshots: 1}})).To(MatchError(ContainSubstring("limit of snapshots is 1, with 3 in use")))
}

func TestHugeVolumesDoNotAddUpToLittle(t *testing.T) {
	used := usage.Usage{}
	for range 16 {
		used.Add("any", usage.Amount{Bytes: 1 << 60})
	}
	limits := infrav1.StorageAmounts{Amounts: infrav1.Amounts{Storage: new(resource.MustParse("1Ti"))}}
	NewWithT(t).Expect(used.Admit(limits, usage.Usage{"any": {Bytes: 1}})).NotTo(Succeed())
}
