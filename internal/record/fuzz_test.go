package record_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

// expectSteady checks that a text is refused or read, never taken for absent, and that what was read can be stored again.
func expectSteady[T interface{ Write(metav1.Object) }](g *WithT, key, text string, read func(metav1.Object) (*T, error)) {
	value, err := read(annotated(key, text))
	if err != nil {
		g.Expect(value).To(BeNil())
		g.Expect(err).To(MatchError(ContainSubstring(key)))
		return
	}
	g.Expect(value).NotTo(BeNil())
	first, second := &metav1.ObjectMeta{}, &metav1.ObjectMeta{}
	(*value).Write(first)
	value, err = read(first)
	g.Expect(err).NotTo(HaveOccurred())
	(*value).Write(second)
	g.Expect(second).To(Equal(first), "a record that changes with each write would be written for ever")
}

func FuzzVolumeRecords(f *testing.F) {
	for _, seed := range []string{
		``, `null`, `[]`, `{"version":2}`, `{"version":1,"size":1e99}`, `{"VERSION":1,"size":-1,"zones":[""]}`,
		`{"version":1,"size":1073741824,"zones":["a"],"provisional":true}`,
		`{"version":1,"cluster":{"id":"x"},"policy":"Retain","volume":{"nodeAffinity":{"required":{}}},"claim":{"labels":{"a":"\ud800"}},"move":{}}`,
		`{"version":1,"confirmedFor":"2026-01-02T03:04:05+23:00"}`, `{"version":1,"confirmedFor":"0000-01-01T00:00:00+01:00"}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		expectSteady(NewWithT(t), "volume", text, record.ReadVolume)
		expectSteady(NewWithT(t), "tenancy", text, record.ReadTenancy)
	})
}

func FuzzATenantCannotOutgrowItsRecord(f *testing.F) {
	f.Add("app", "db", uint16(1))
	f.Add("meta.helm.sh/release-name", "<\x00\u2028", uint16(9000))
	f.Fuzz(func(t *testing.T, key, piece string, times uint16) {
		text := strings.Repeat(piece[:min(len(piece), 16)], int(times))
		entries := map[string]string{key: text, text: key}
		volume := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{MountOptions: []string{text}}}
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{FSType: key, VolumeAttributes: map[string]string{"serial": text}}
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Labels: entries, Annotations: entries}}

		stored := &metav1.ObjectMeta{}
		record.Tenancy{Volume: record.PersistentVolumeOf(volume), Claim: record.ClaimOf(claim)}.Write(stored)
		size := len(stored.Annotations[infrav1.TenancyAnnotation])
		NewWithT(t).Expect(size).To(BeNumerically("<=", record.MaxTenancySize))
		NewWithT(t).Expect(record.ReadTenancy(stored)).NotTo(BeNil())
	})
}
