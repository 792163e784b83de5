package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
)

// storageUser does in a tenant what an application's owner would. A claim and its Pod share a name.
type storageUser struct {
	*lab.Cluster
	client.Client
}

func storageUserOf(ctx context.Context, cluster *lab.Cluster) storageUser {
	GinkgoHelper()
	return storageUser{cluster, must(cluster.AwaitTenant(ctx)).Client}
}

func (u storageUser) add(ctx context.Context, objects ...client.Object) {
	GinkgoHelper()
	for _, obj := range objects {
		Expect(u.Create(ctx, obj)).To(Succeed())
	}
}

// remove deletes objects, and waits until they are gone.
func (u storageUser) remove(ctx context.Context, objects ...client.Object) {
	GinkgoHelper()
	for _, obj := range objects {
		Expect(client.IgnoreNotFound(u.Client.Delete(ctx, obj))).To(Succeed())
	}
	for _, obj := range objects {
		Eventually(ctx, lookUp(u.Client, obj)).Should(beNotFound())
	}
}

// replacePod deletes a claim's Pod and makes another, which it does not wait for.
func (u storageUser) replacePod(ctx context.Context, name, node string) {
	GinkgoHelper()
	u.remove(ctx, lab.Pod(name, ""))
	u.add(ctx, lab.Pod(name, node))
}

func (u storageUser) grow(ctx context.Context, volume lab.Volume, size string) {
	GinkgoHelper()
	edit(ctx, u.Client, volume.Claim, func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
	})
	Eventually(ctx, reread(u.Client, volume.Claim)).Should(haveCapacity(size))
}

func haveCapacity(size string) types.GomegaMatcher {
	return WithTransform(func(claim *corev1.PersistentVolumeClaim) string { return claim.Status.Capacity.Storage().String() }, Equal(size))
}

func (u storageUser) expectWarning(ctx context.Context, name, words string) {
	GinkgoHelper()
	Eventually(ctx, u.Warnings).WithArguments(name).Should(ContainElement(ContainSubstring(words)))
}

// hotplugged is for Eventually: it returns a function that reads the names of the hot-plugged disks that a VM has ready.
func (u storageUser) hotplugged(machine string) func(context.Context) ([]string, error) {
	return func(ctx context.Context) (names []string, _ error) {
		vmi := &kubevirtv1.VirtualMachineInstance{}
		err := u.Infra.Client.Get(ctx, client.ObjectKey{Namespace: u.InfraNamespace, Name: machine}, vmi)
		for _, status := range vmi.Status.VolumeStatus {
			if status.HotplugVolume != nil && status.Phase == kubevirtv1.VolumeReady {
				names = append(names, status.Name)
			}
		}
		return names, err
	}
}

// expectGone checks that nothing of a deleted claim stays in either cluster.
func (u storageUser) expectGone(ctx context.Context, volume lab.Volume) {
	GinkgoHelper()
	Eventually(ctx, lookUp(u.Client, volume.PV)).Should(beNotFound())
	for _, obj := range []client.Object{volume.DataVolume, volume.InfraClaim, volume.InfraPV} {
		Eventually(ctx, lookUp(u.Infra.Client, obj)).Should(beNotFound())
	}
	Eventually(ctx, func() string { return volume.File }).ShouldNot(BeAnExistingFile())
	m := must(u.Machine(ctx, volume.Pod.Spec.NodeName))
	Expect(m.VM.Spec.Template.Spec.Volumes).NotTo(ContainElement(HaveField("Name", volume.DataVolume.Name)))
	Expect(m.VMI.Status.VolumeStatus).NotTo(ContainElement(HaveField("Name", volume.DataVolume.Name)))
}

// ownClass is one that a tenant's admin made.
func ownClass(name, infraClass string) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: name},
		Provisioner: infrav1.CSIDriverName,
		Parameters:  map[string]string{"infraStorageClassName": infraClass},
	}
}

// affinityOf returns the values of a label that a PersistentVolume is limited to.
func affinityOf(pv *corev1.PersistentVolume, key string) (values []string) {
	if pv.Spec.NodeAffinity == nil {
		return nil
	}
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, requirement := range term.MatchExpressions {
			if requirement.Key == key {
				values = append(values, requirement.Values...)
			}
		}
	}
	return values
}

func inscribe(volume lab.Volume, text string) {
	GinkgoHelper()
	Expect(volume.Inscribe(text)).To(Succeed())
}

func inscriptionOf(volume lab.Volume) string {
	GinkgoHelper()
	return must(volume.Inscription())
}
