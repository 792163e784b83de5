package topology

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

func TestEachKeyThatAnAnswerRestsOnIsHeeded(t *testing.T) {
	var heeded []string
	hosts := Keys{}.Hosts([]*corev1.Node{{}})
	hosts.Heed = func(keys ...string) { heeded = append(heeded, keys...) }
	by := func(key string) *corev1.NodeSelector { return asSelector(map[string]string{key: "x"}) }

	hosts.Matching(&kubevirtv1.VirtualMachineInstanceSpec{
		NodeSelector: map[string]string{"selector": "x"},
		Affinity:     &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: by("affinity")}},
	})
	hosts.For(&kubevirtv1.VirtualMachineInstanceSpec{}, by("disk"))
	hosts.Volume(&corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: by("volume")}}})
	hosts.Class(&storagev1.StorageClass{
		Provisioner:       "rbd.csi.ceph.com",
		Parameters:        map[string]string{"topologyConstrainedPools": `[{"poolName":"p","domainSegments":[{"domainLabel":"rack","value":"1"}]}]`},
		AllowedTopologies: []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "class", Values: []string{"x"}}}}},
	})
	NewWithT(t).Expect(heeded).To(ContainElements("selector", "affinity", "disk", "volume", "class", "topology.rbd.csi.ceph.com/rack"))
}
