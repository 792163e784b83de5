package csi_test

import (
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/api/resource"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func storageLimit(size string) infrav1.Amounts {
	return infrav1.Amounts{Storage: new(resource.MustParse(size))}
}

// allAtOnce returns how many of the calls succeed. The others must meet the limit.
func (f *tenant) allAtOnce(calls ...func() error) (succeeded int) {
	var outcomes []<-chan error
	for _, call := range calls {
		outcomes = append(outcomes, inBackground(call))
	}
	for _, outcome := range outcomes {
		if err := <-outcome; err == nil {
			succeeded++
		} else {
			f.Expect(err).To(failWith(codes.ResourceExhausted, "the StorageBridge's limit of"))
		}
	}
	return succeeded
}

func TestCreatesAndExpansionsThatRaceShareTheLimit(t *testing.T) {
	f := parallel(t)
	f.configure(controller.Config{Limits: infrav1.StorageAmounts{Amounts: storageLimit("6Gi")}})
	f.Expect(f.tryCreate(claim("", sized(15<<40)))).To(failWith(codes.ResourceExhausted, "limit of storage is 6Gi, with 0 in use and 15Ti more requested"))

	var calls []func() error
	for range 3 {
		volume := f.create("", sized(gibibyte))
		create := func() error { return f.tryCreate(claim("", sized(gibibyte))) }
		calls = append(calls, create, create, func() error { return errorOf(f.expand(volume, 2*gibibyte)) })
	}
	f.Expect(f.allAtOnce(calls...)).To(Equal(3))

	listed, err := f.ListVolumes(f.ctx, &csi.ListVolumesRequest{})
	f.Expect(err).NotTo(HaveOccurred())
	var total int64
	for _, entry := range listed.GetEntries() {
		total += entry.GetVolume().GetCapacityBytes()
	}
	f.Expect(total).To(BeEquivalentTo(6 * gibibyte))
	f.Expect(f.delete(listed.GetEntries()[0].GetVolume())).To(Succeed())
	f.create("", sized(gibibyte))
}

func TestAClassAndTheSnapshotsHaveLimitsOfTheirOwn(t *testing.T) {
	f := parallel(t)
	f.configure(controller.Config{Limits: infrav1.StorageAmounts{Classes: []infrav1.ClassAmounts{
		{InfraClass: storage.Replicated, Amounts: infrav1.Amounts{Volumes: new(int32(1)), Snapshots: new(int32(2))}},
	}}})
	volume := f.create(storage.Replicated, named("once"))
	f.Expect(f.tryCreate(claim(storage.Replicated, named("once")))).To(Succeed(), "a repeated call asks for no more")
	f.Expect(f.tryCreate(claim(storage.Replicated, cloneOf(volume.GetVolumeId())))).To(failWith(codes.ResourceExhausted, "volumes for infra class replicated is 1"))
	f.create(storage.SharedFilesystem)

	snapshot := func() error { return errorOf(f.trySnapshot(volume, nil)) }
	f.Expect(f.allAtOnce(slices.Repeat([]func() error{snapshot}, 5)...)).To(Equal(2))
}

func TestAVolumeThatARelocationIsBringingCounts(t *testing.T) {
	f := parallel(t)
	f.configure(controller.Config{Limits: infrav1.StorageAmounts{Amounts: storageLimit("1Gi")}})
	arriving := f.blank("pvc-arriving", map[string]string{infrav1.ClusterID: "source", infrav1.TenantStorageLabel: "true"})
	record.Tenancy{Move: &record.Move{To: f.options.ClusterID}}.Write(arriving)
	f.add(arriving)

	f.Expect(f.tryCreate(claim("", sized(gibibyte)))).To(failWith(codes.ResourceExhausted, "with 1Gi in use"))
	f.Expect(f.dataVolumes()).To(HaveLen(1))
}

func TestIncludeAndExcludeBindWithoutEnforcement(t *testing.T) {
	f := parallel(t)
	f.configure(controller.Config{Include: []infrav1.ClassPattern{"r*", "nfs"}, Exclude: []infrav1.ClassPattern{storage.Replicated}})
	f.Expect(f.tryCreate(claim(storage.Replicated))).To(failWith(codes.InvalidArgument, "spec.exclude matches it"))
	f.Expect(f.tryCreate(claim(""))).To(failWith(codes.InvalidArgument, "spec.exclude matches it"), "it is the default")
	f.Expect(f.tryCreate(claim(storage.SingleWriter))).To(failWith(codes.InvalidArgument, "spec.include does not match it"))
	f.create(storage.SharedFilesystem)
}

func TestOnlyTheFirstAttachmentOfANewFilesystemVolumeIsFresh(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	mount := func(volume *csi.Volume) map[string]string {
		response, err := f.ControllerPublishVolume(f.ctx, f.publication(volume, "worker", filesystem))
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(f.unpublish(volume, "worker")).To(Succeed())
		return response.GetPublishContext()
	}
	raw := &csi.VolumeCapability{AccessMode: filesystem.GetAccessMode(), AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}}
	volume := f.create("")
	f.Expect(mount(volume)).To(HaveKeyWithValue(driver.FreshKey, "true"))
	f.Expect(mount(volume)).To(BeEmpty())
	f.Expect(mount(f.create("", cloneOf(volume.GetVolumeId())))).To(BeEmpty())
	f.Expect(mount(f.create("", as(raw)))).To(BeEmpty())
}

func TestUnderRulesAVolumeMustNameItsClassIfTheDefaultIsNotKnown(t *testing.T) {
	f := parallel(t, withoutClusterReads)
	f.configure(controller.Config{
		Exclude: []infrav1.ClassPattern{"nfs"}, Classes: []infrav1.PropagatedClass{{InfraClass: storage.Replicated, Reach: infrav1.ReachAnywhere}},
	})
	f.Expect(f.tryCreate(claim(""))).To(failWith(codes.InvalidArgument, "name a class"))
	f.create(storage.Replicated)
}
