package reclaim_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reclaim"
)

const del, retain = corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain

var (
	deleting = reclaim.Rule{ClusterID: "c", Deletion: metav1.Unix(1000, 0)}
	ours     = record.Cluster{ID: "c"}
)

func TestOnlyALiveAnswerAfterTheDeletionBeganDeletes(t *testing.T) {
	watched := func(policy corev1.PersistentVolumeReclaimPolicy) reclaim.Sighting {
		return reclaim.Sighting{Policy: policy, Use: record.UseBound}
	}
	live := func(policy corev1.PersistentVolumeReclaimPolicy) reclaim.Sighting {
		return reclaim.Sighting{Policy: policy, Use: record.UseBound, Live: true}
	}
	for name, row := range map[string]struct {
		before corev1.PersistentVolumeReclaimPolicy
		seen   []reclaim.Sighting
		want   record.Kept
	}{
		"nothing seen":                      {del, nil, record.KeptAsUnknown},
		"only watched":                      {del, []reclaim.Sighting{watched(del)}, record.KeptAsUnknown},
		"only watched, and never before":    {"", []reclaim.Sighting{watched(del)}, record.KeptAsUnknown},
		"answered":                          {del, []reclaim.Sighting{live(del)}, ""},
		"answered, and then only watched":   {del, []reclaim.Sighting{live(del), watched(del)}, ""},
		"answered Retain":                   {del, []reclaim.Sighting{live(retain)}, record.KeptByPolicy},
		"answered Delete over Retain":       {retain, []reclaim.Sighting{live(del)}, ""},
		"watched Delete over Retain":        {retain, []reclaim.Sighting{watched(del)}, record.KeptByPolicy},
		"watched Retain after an answer":    {del, []reclaim.Sighting{live(del), watched(retain)}, record.KeptByPolicy},
		"a watch that is behind the answer": {del, []reclaim.Sighting{live(retain), watched(del)}, record.KeptByPolicy},
		"its PersistentVolume is gone":      {del, []reclaim.Sighting{live(del), {Live: true}}, record.KeptAsUnknown},
	} {
		tenancy := record.Tenancy{Cluster: ours, Policy: row.before}
		for _, seen := range row.seen {
			tenancy = deleting.Note(tenancy, seen)
		}
		NewWithT(t).Expect(deleting.ReasonToKeep(reclaim.Subject{Tenancy: &tenancy})).To(Equal(row.want), name)
	}
}

func TestWhatOutweighsAConfirmedDelete(t *testing.T) {
	confirmed := func(change func(*record.Tenancy)) *record.Tenancy {
		tenancy := &record.Tenancy{Cluster: ours, Policy: del, ConfirmedFor: deleting.Deletion}
		change(tenancy)
		return tenancy
	}
	plain, keepAll := confirmed(func(*record.Tenancy) {}), deleting
	keepAll.KeepAll = true
	for name, row := range map[string]struct {
		rule    reclaim.Rule
		subject reclaim.Subject
		want    record.Kept
	}{
		"nothing":              {deleting, reclaim.Subject{Tenancy: plain}, ""},
		"KeepAll":              {keepAll, reclaim.Subject{Tenancy: plain}, record.KeptByBridge},
		"a VM":                 {deleting, reclaim.Subject{Tenancy: plain, Listed: true}, record.KeptInUse},
		"an unreadable record": {deleting, reclaim.Subject{Tenancy: plain, Unreadable: true}, record.KeptAsUnknown},
		"a relocation":         {deleting, reclaim.Subject{Tenancy: confirmed(func(t *record.Tenancy) { t.Move = &record.Move{} })}, record.KeptAsUnknown},
		"another cluster":      {deleting, reclaim.Subject{Tenancy: confirmed(func(t *record.Tenancy) { t.Cluster.ID = "d" })}, record.KeptAsUnknown},
		"another deletion":     {deleting, reclaim.Subject{Tenancy: confirmed(func(t *record.Tenancy) { t.ConfirmedFor = metav1.Unix(1, 0) })}, record.KeptAsUnknown},
		"an earlier verdict":   {deleting, reclaim.Subject{Tenancy: confirmed(func(t *record.Tenancy) { t.Kept = record.KeptAsSource })}, record.KeptAsSource},
		"no record":            {deleting, reclaim.Subject{}, record.KeptAsUnknown},
		"never given out":      {deleting, reclaim.Subject{Provisional: true}, ""},
	} {
		NewWithT(t).Expect(row.rule.ReasonToKeep(row.subject)).To(Equal(row.want), name)
	}
}

func TestOnlyWhatTheTenantHoldsUnderDeleteMayGoWithItsNamespace(t *testing.T) {
	g, before := NewWithT(t), record.Tenancy{Policy: del, Disposable: true}
	bound := reclaim.Sighting{Policy: del, Use: record.UseBound}
	g.Expect(reclaim.Rule{}.Note(record.Tenancy{}, bound).Disposable).To(BeTrue())
	g.Expect(reclaim.Rule{KeepAll: true}.Note(before, bound).Disposable).To(BeFalse())
	g.Expect(reclaim.Rule{}.Note(before, reclaim.Sighting{Policy: retain, Use: record.UseBound}).Disposable).To(BeFalse())
	g.Expect(reclaim.Rule{}.Note(before, reclaim.Sighting{}).Disposable).To(BeFalse())
}
