package controllertest

import (
	"encoding/json"
	"fmt"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
)

// Region is the region of every class that Class makes.
const Region = "r1"

// Class creates a late-binding class in the given zones of Region, or in none, and returns its name.
func (f *Fixture) Class(s *testenv.Server, name string, zones ...string) string {
	class := &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: f.Unique(name)},
		Provisioner:       "ebs.csi.aws.com",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if len(zones) > 0 {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
			{Key: corev1.LabelTopologyRegion, Values: []string{Region}},
			{Key: corev1.LabelTopologyZone, Values: zones},
		}}}
	}
	s.Create(f.T, class)
	return class.Name
}

// Hosts creates one host in each of the zones.
func (f *Fixture) Hosts(s *testenv.Server, zones ...string) {
	for _, zone := range zones {
		host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "host-" + zone, Labels: map[string]string{
			corev1.LabelTopologyRegion: Region, corev1.LabelTopologyZone: zone, kubevirtv1.NodeSchedulable: "true",
		}}}
		f.Expect(client.IgnoreAlreadyExists(s.Client.Create(f.T.Context(), host))).To(Succeed())
	}
}

// Credential stores a kubeconfig for an infra namespace.
func (f *Fixture) Credential(name string, kubeconfig []byte, namespace string) *corev1.ObjectReference {
	f.Management.Create(f.T, &corev1.Secret{
		ObjectMeta: f.Meta(name),
		Data:       map[string][]byte{"kubeconfig": kubeconfig, "namespace": []byte(namespace)},
	})
	return &corev1.ObjectReference{Name: name}
}

// Ref refers to an object of one of Berth's kinds.
func Ref(kind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: kind, Name: name}
}

// Deployment returns a MachineDeployment that is named after its template, and not yet created.
func (f *Fixture) Deployment(cluster, template string) *clusterv1.MachineDeployment {
	deployment := &clusterv1.MachineDeployment{ObjectMeta: f.Meta(template)}
	deployment.Spec.ClusterName, deployment.Spec.Selector.MatchLabels = cluster, map[string]string{"pool": template}
	deployment.Spec.Template.Spec = clusterv1.MachineSpec{
		ClusterName: cluster, InfrastructureRef: Ref(infrav1.MachineTemplateKind, template), Bootstrap: clusterv1.Bootstrap{DataSecretName: new("data")},
	}
	return deployment
}

// MachineSpec returns a machine with the disks disk0, disk1, … on the given classes.
func MachineSpec(classes ...string) infrav1.KubevirtMachineSpec {
	vm := kubevirtv1.VirtualMachineSpec{Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{}}
	for i, class := range classes {
		name := fmt.Sprintf("disk%d", i)
		vm.DataVolumeTemplates = append(vm.DataVolumeTemplates, kubevirtv1.DataVolumeTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{StorageClassName: &class}},
		})
		vm.Template.Spec.Volumes = append(vm.Template.Spec.Volumes, kubevirtv1.Volume{
			Name: name, VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: name}},
		})
	}
	raw, err := json.Marshal(vm)
	utilruntime.Must(err)
	return infrav1.KubevirtMachineSpec{VirtualMachineTemplate: infrav1.VirtualMachineTemplateSpec{Spec: runtime.RawExtension{Raw: raw}}}
}
