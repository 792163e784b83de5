// Package reclaim decides whether the data of a tenant's volume or snapshot may go. It says so only on positive evidence.
package reclaim

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/capi-berth/berth/internal/record"
)

const (
	del    = corev1.PersistentVolumeReclaimDelete
	retain = corev1.PersistentVolumeReclaimRetain
)

// Sighting is how a tenant holds a volume or snapshot. The zero value says that it does not.
type Sighting struct {
	Policy corev1.PersistentVolumeReclaimPolicy
	Use    record.Use
	// Live says that the tenant's API server gave this answer after the Cluster's deletion had begun. A watch cannot tell
	// a tenant that has nothing to say from one that is cut off.
	Live bool
}

// Rule is what holds for all the volumes of one cluster.
type Rule struct {
	ClusterID string
	KeepAll   bool
	// Deletion is the Cluster's deletionTimestamp, or zero.
	Deletion metav1.Time
}

// Note returns a record with what was seen. During a deletion, what is not live can only make the policy safer.
func (r Rule) Note(t record.Tenancy, seen Sighting) record.Tenancy {
	switch {
	case r.Deletion.IsZero():
		t.Kept = "" // A cluster that was restored from a backup has its volumes again.
	case t.Kept != "", !seen.Live && seen.Policy != retain && t.Policy != "":
		return t
	}
	t.Use, t.Policy, t.ConfirmedFor = seen.Use, cmp.Or(seen.Policy, t.Policy), metav1.Time{}
	if seen.Live && seen.Use != record.UseNone {
		t.ConfirmedFor = r.Deletion
	}
	t.Disposable = t.Policy == del && t.Use != record.UseNone && !r.KeepAll
	return t
}

// Subject is a volume or snapshot of a cluster that is being deleted.
type Subject struct {
	// Tenancy is nil if none was recorded.
	Tenancy *record.Tenancy
	// Unreadable says that a record cannot be believed, Provisional that the tenant was never given it, and Listed that a VM has it.
	Unreadable, Provisional, Listed bool
}

// ReasonToKeep returns "" for what is to be deleted.
func (r Rule) ReasonToKeep(s Subject) record.Kept {
	switch t := ptr.Deref(s.Tenancy, record.Tenancy{}); {
	case s.Unreadable:
		return record.KeptAsUnknown
	case t.Kept != "":
		return t.Kept
	case t.Policy == retain:
		return record.KeptByPolicy
	case r.KeepAll:
		return record.KeptByBridge
	case s.Listed:
		return record.KeptInUse
	case s.Provisional && s.Tenancy == nil:
		return ""
	case t.Policy == del && t.Move == nil && t.Cluster.ID == r.ClusterID && !r.Deletion.IsZero() && t.ConfirmedFor.Equal(&r.Deletion):
		return ""
	}
	return record.KeptAsUnknown
}
