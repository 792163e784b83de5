package record_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

func boundPair() (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-1"}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: "fast", AccessModes: modes, MountOptions: []string{"noatime"},
		Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Ki")},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			FSType: "xfs", VolumeAttributes: map[string]string{"serial": "s1", "bus": "scsi", "storage.kubernetes.io/csiProvisionerIdentity": "x"},
		}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}},
		}}}},
	}}
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", Labels: map[string]string{"l": "1"}, Annotations: map[string]string{"a": "2"}},
		Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: new("fast"), AccessModes: modes},
	}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Ki")}
	return pv, claim
}

// This text is stored on users' volumes, and must stay readable.
func TestAVersionOneTenancyIsWrittenAndReadWhole(t *testing.T) {
	g := NewWithT(t)
	const stored = `{"version":1,"cluster":{"namespace":"ns","name":"c","id":"id"},"policy":"Retain","use":"Bound",
		"volume":{"name":"pvc-1","class":"fast","size":2048,"accessModes":["ReadWriteOnce"],"volumeMode":"Filesystem",
			"serial":"s1","bus":"scsi","fsType":"xfs","mountOptions":["noatime"],
			"nodeAffinity":{"required":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"zone","operator":"In","values":["a"]}]}]}}},
		"claim":{"namespace":"shop","name":"data","request":1024,"class":"fast","accessModes":["ReadWriteOnce"],"labels":{"l":"1"},"annotations":{"a":"2"}},
		"move":{"request":"r","from":{"namespace":"ns","name":"old","id":"old-id"}},"confirmedFor":"2001-09-09T01:46:40Z","kept":"Retain"}`
	pv, claim := boundPair()
	tenancy := record.Tenancy{
		Version: 1, Cluster: record.Cluster{Namespace: "ns", Name: "c", ID: "id"}, Policy: corev1.PersistentVolumeReclaimRetain, Use: record.UseBound,
		Volume: record.PersistentVolumeOf(pv), Claim: record.ClaimOf(claim), ConfirmedFor: metav1.NewTime(time.Unix(1e9, 0)), Kept: record.KeptByPolicy,
		Move: &record.Move{Request: "r", From: record.Cluster{Namespace: "ns", Name: "old", ID: "old-id"}},
	}
	obj := &metav1.ObjectMeta{}
	tenancy.Write(obj)
	g.Expect(obj.Annotations[infrav1.TenancyAnnotation]).To(MatchJSON(stored))
	g.Expect(record.ReadTenancy(annotated("tenancy", stored))).To(Equal(&tenancy))
}

func TestATenantCannotInflateItsRecord(t *testing.T) {
	g := NewWithT(t)
	pv, claim := boundPair()
	pv.Spec.MountOptions = []string{strings.Repeat("o", 1<<20)}
	pv.Spec.AccessModes = slices.Repeat(pv.Spec.AccessModes, 10000)
	claim.Spec.AccessModes = pv.Spec.AccessModes
	for i := range 5000 {
		claim.Labels[fmt.Sprint("label", i)] = "value"
	}
	tenancy, obj := record.Tenancy{Volume: record.PersistentVolumeOf(pv), Claim: record.ClaimOf(claim)}, &metav1.ObjectMeta{}
	tenancy.Write(obj)
	g.Expect(len(obj.Annotations[infrav1.TenancyAnnotation])).To(BeNumerically("<", record.MaxTenancySize))
	g.Expect(tenancy.Volume.Incomplete).To(BeTrue())
	g.Expect(tenancy.Claim.Omitted).To(BeNumerically(">", 0))
}
