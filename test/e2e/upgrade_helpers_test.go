package e2e_test

import (
	"context"
	"fmt"
	"os"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
)

// guideCommands returns the shell blocks under one heading of a guide.
func guideCommands(guide, heading string) (blocks []string) {
	GinkgoHelper()
	section := regexp.MustCompile(`(?s)\n## ` + heading + `\n(.*?)(\n## |$)`).FindSubmatch(must(os.ReadFile(testenv.Path("docs", "guides", guide))))
	Expect(section).NotTo(BeEmpty(), "%s has no heading %s", guide, heading)
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(section[1], -1) {
		blocks = append(blocks, string(match[1]))
	}
	Expect(blocks).NotTo(BeEmpty())
	return blocks
}

// incarnations returns, by kind and name, what changes when an object is made again, is being deleted, or is a VM whose spec is edited.
func incarnations(ctx context.Context, c client.Reader, namespace string, lists ...client.ObjectList) map[string]string {
	GinkgoHelper()
	found := map[string]string{}
	for _, list := range lists {
		Expect(c.List(ctx, list, client.InNamespace(namespace))).To(Succeed())
		Expect(meta.EachListItem(list, func(item runtime.Object) error {
			obj := item.(client.Object)
			state := fmt.Sprint(obj.GetUID(), " ", obj.GetDeletionTimestamp())
			if _, isVM := obj.(*kubevirtv1.VirtualMachine); isVM {
				state += fmt.Sprint(" ", obj.GetGeneration())
			}
			found[fmt.Sprintf("%T %s", obj, obj.GetName())] = state
			return nil
		})).To(Succeed())
	}
	return found
}

// workloadsOf returns the incarnations of all that runs or holds data for some tenants. A VM that restarts gets another VMI,
// and a volume that is plugged in again another VolumeAttachment.
func workloadsOf(ctx context.Context, users ...storageUser) map[string]map[string]string {
	GinkgoHelper()
	found := map[string]map[string]string{}
	for _, u := range users {
		found["infra "+u.InfraNamespace] = incarnations(ctx, u.Infra.Client, u.InfraNamespace,
			&kubevirtv1.VirtualMachineList{}, &kubevirtv1.VirtualMachineInstanceList{}, &cdiv1.DataVolumeList{})
		found["tenant "+u.Name] = incarnations(ctx, u.Client, metav1.NamespaceDefault,
			&corev1.NodeList{}, &corev1.PodList{}, &corev1.PersistentVolumeClaimList{}, &corev1.PersistentVolumeList{}, &storagev1.VolumeAttachmentList{})
	}
	return found
}
