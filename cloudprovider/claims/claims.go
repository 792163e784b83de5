// Package claims tells whether CDI has filled a claim, and what keeps it from that.
package claims

import (
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/reported"
)

// Filled reports whether a DataVolume has its contents. CDI calls a storage driver's clone Succeeded before it is made.
func Filled(dv *cdiv1.DataVolume) bool {
	return dv.Status.Phase == cdiv1.Succeeded && reported.ByDataVolume(dv, cdiv1.DataVolumeBound).Status != corev1.ConditionFalse
}

// Obstacle is what keeps a DataVolume's claim from being filled, in the infra cluster's words.
type Obstacle struct {
	Message string
	// OverQuota says that a quota has no room for a claim that CDI needs for a while.
	OverQuota bool
}

var (
	refusedClaim = regexp.MustCompile(`persistentvolumeclaims "([^"]+)" is forbidden`)
	// harmless matches a write that lost a race and is repeated, and CDI's copy of a stand-in's Event, which outlives its cause.
	harmless = regexp.MustCompile(`^Error saving claim|the object has been modified|^\[`)
)

// ObstacleTo returns the latest obstacle that still stands, or nil. Only Events tell of these, mostly on the stand-ins:
// the claims that CDI works on until it hands the volume over. Without permission to read them there is none.
func ObstacleTo(ctx context.Context, infra *infracluster.Access, claim *corev1.PersistentVolumeClaim) (*Obstacle, error) {
	involved, err := withStandIns(ctx, infra, claim)
	if err != nil {
		return nil, err
	}
	events, err := infra.ClaimWarnings().List(ctx, labels.Everything())
	if infracluster.IsUnreadable(err) {
		return nil, nil
	}
	events = slices.DeleteFunc(events, func(e *corev1.Event) bool { return involved[e.InvolvedObject.UID] == nil })
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	for _, event := range slices.Backward(events) {
		if obstacle, err := obstacleIn(ctx, infra, event, involved[event.InvolvedObject.UID]); obstacle != nil || err != nil {
			return obstacle, err
		}
	}
	return nil, err
}

func withStandIns(ctx context.Context, infra *infracluster.Access, claim *corev1.PersistentVolumeClaim) (map[types.UID]*corev1.PersistentVolumeClaim, error) {
	all, uid := map[types.UID]*corev1.PersistentVolumeClaim{claim.UID: claim}, string(claim.UID)
	for _, name := range []string{"prime-" + uid, "prime-" + uid + "-scratch", claim.Name + "-scratch", "tmp-pvc-" + uid, "tmp-source-pvc-" + uid} {
		if standIn, err := infra.Claims().Peek(ctx, name); err == nil {
			all[standIn.UID] = standIn
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return all, nil
}

func obstacleIn(ctx context.Context, infra *infracluster.Access, event *corev1.Event, about *corev1.PersistentVolumeClaim) (*Obstacle, error) {
	bound := about.Status.Phase == corev1.ClaimBound
	switch refused := refusedClaim.FindStringSubmatch(event.Message); {
	case harmless.MatchString(event.Message):
	case event.Reason == "ProvisioningFailed" && !bound:
		return &Obstacle{Message: event.Message}, nil
	case refused != nil && (!bound || refused[1] == about.Name+"-scratch"):
		// CDI keeps trying, and says nothing once it has got the claim.
		if _, err := infra.Claims().Confirm(ctx, refused[1]); !apierrors.IsNotFound(err) {
			return nil, err
		}
		return &Obstacle{
			Message:   "CDI needs a further claim until the volume is filled, and " + event.Message,
			OverQuota: strings.Contains(event.Message, "exceeded quota"),
		}, nil
	}
	return nil, nil
}
