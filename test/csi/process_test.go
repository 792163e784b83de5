package csi_test

import (
	"io"
	"net/http"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

func TestAStandbyCopyActsOnlyOnceTheOtherHasGone(t *testing.T) {
	f := parallel(t)
	standby := f.start(f.options)
	f.Consistently(standby.leads).Should(BeFalse())
	f.Expect(errorOf(standby.CreateVolume(f.ctx, claim("")))).To(failWith(codes.Unavailable, "does not hold the lease"))
	f.Expect(f.dataVolumes()).To(BeEmpty())

	f.stop()
	f.Expect(<-f.ended).To(Succeed())
	f.Eventually(standby.leads).Should(BeTrue())
	f.Expect(standby.CreateVolume(f.ctx, claim(""))).Error().NotTo(HaveOccurred())
}

func TestACopyThatLosesTheLeaseGivesUpItsCallsAndEnds(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.attach("")
	f.migrateUpTo(kubevirtv1.MigrationRunning)
	waiting := inBackground(func() error { return f.unpublish(volume, "worker") })
	lease := &coordinationv1.Lease{}
	f.edit(controller.LeaseName, lease, func() {
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new("another"), new(int32(3600))
	})
	f.Eventually(waiting).Should(Receive(failWith(codes.Canceled, "migration of VM worker")))
	f.Eventually(f.ended).Should(Receive(MatchError(ContainSubstring("lost the lease"))))
}

func TestAKubeconfigThatIsRenewedInPlaceTakesEffect(t *testing.T) {
	f := parallel(t)
	volume := f.create("")
	f.Expect(cluster.Client.DeleteAllOf(f.ctx, &rbacv1.RoleBinding{}, client.InNamespace(f.namespace))).To(Succeed())
	f.Eventually(func() error { return errorOf(f.expand(volume, gibibyte)) }).Should(failWith(codes.PermissionDenied, "datavolumes"))

	f.Expect(os.Rename(f.credential(f.namespace, controller.InfraRules(), f.clusterRules), f.options.InfraKubeconfig)).To(Succeed())
	f.Eventually(f.delete).WithArguments(volume).Should(Succeed())
}

func TestCallsAreCountedAndReadinessFollowsThePolicyFile(t *testing.T) {
	address, err := controlplane.FreeAddress(controlplane.Loopback)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	f := parallel(t, func(f *tenant) { f.options.HTTPAddress = address.String() })
	fetch := func(path string) (string, error) {
		response, err := http.Get("http://" + f.options.HTTPAddress + path)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return response.Status + "\n" + string(body), err
	}
	f.Eventually(fetch).WithArguments(controller.ReadyPath).Should(HavePrefix("200"))
	f.create("")
	f.Expect(f.tryCreate(claim("absent"))).NotTo(Succeed())
	f.Expect(fetch(controller.MetricsPath)).To(And(
		ContainSubstring(`berth_csi_call_duration_seconds_count{code="OK",method="CreateVolume"} 1`),
		ContainSubstring(`berth_csi_call_duration_seconds_count{code="InvalidArgument",method="CreateVolume"} 1`),
		ContainSubstring("\nberth_csi_leader 1\n"),
	))

	f.Expect(os.Remove(f.options.ConfigFile)).To(Succeed())
	f.Expect(fetch(controller.ReadyPath)).To(And(HavePrefix("503"), ContainSubstring("configuration")))
	f.Expect(fetch(controller.HealthPath)).To(HavePrefix("200"))
}

func TestARestartedContainerNeedNotWaitForItsOwnLease(t *testing.T) {
	f := parallel(t, func(f *tenant) { f.options.LeaseHolder = "pod" })
	f.stop()
	// As a crash would have left it, but for the duration.
	lease := &coordinationv1.Lease{}
	f.edit(controller.LeaseName, lease, func() { lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new("pod"), new(int32(3600)) })
	f.Eventually(f.start(f.options).leads).Should(BeTrue())
}
