package deploy_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
)

// Bridges store this digest. A release that computes another for the same bridge would roll every driver at once.
func TestTheDigestOfABridgesSettingsIsTheSameInEveryRelease(t *testing.T) {
	g := NewWithT(t)
	kubeconfig, err := deploy.Kubeconfig(&rest.Config{Host: "https://api.example.com", TLSClientConfig: rest.TLSClientConfig{CAData: []byte("ca")}})
	g.Expect(err).NotTo(HaveOccurred())
	driver := tenantDriver
	driver.DefaultImage, driver.Sidecars.Attacher, driver.Revision = "example.com/berth:next", "example.com/attacher", "next"
	driver.Bridge = driver.Bridge.DeepCopy()
	driver.Bridge.Spec.Driver = infrav1.Driver{Replicas: new(int32(1)), KubeletDir: "/data/kubelet", Node: infrav1.Container{Image: "example.com/node"}}
	driver.Bridge.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: "own"}
	g.Expect(driver.Settings(deploy.Wiring{InfraNamespace: "vms", TenantKubeconfig: kubeconfig})).To(Equal("04e4d94dd2"))
}

func TestASidecarsImageIsTheBridgesOrTheManagersOrTheTestedOne(t *testing.T) {
	g := NewWithT(t)
	driver := tenantDriver
	driver.Sidecars = deploy.Sidecars{Provisioner: "mirror/provisioner", Attacher: "mirror/attacher", Snapshotter: "mirror/snapshotter"}
	driver.Bridge = driver.Bridge.DeepCopy()
	driver.Bridge.Spec.Driver.Attacher.Image = "own/attacher"
	g.Expect(driver.Deployment(deploy.Wiring{}).Spec.Template.Spec.Containers[1:]).To(HaveExactElements(
		HaveField("Image", "mirror/provisioner"), HaveField("Image", "own/attacher"),
		HaveField("Image", deploy.DefaultSidecars.Resizer), HaveField("Image", "mirror/snapshotter")))

	g.Expect(deploy.Revision("berth", driver.Sidecars)).NotTo(Equal(deploy.Revision("berth", deploy.Sidecars{})))
	g.Expect(deploy.Revision("berth", deploy.DefaultSidecars)).To(Equal(deploy.Revision("berth", deploy.Sidecars{})))
}
