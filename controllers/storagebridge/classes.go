package storagebridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/safely"
)

var errNoClasses = errors.New("the infra cluster has no StorageClass")

func (p *pass) syncClasses(ctx context.Context, t *tenant, found lookup) report.Outcome {
	var existing storagev1.StorageClassList
	if err := t.All(ctx, &storagev1.StorageClass{}, &existing); err != nil {
		return report.Outcome{Err: err}
	}
	selection := classes.Select(p.bridge.Spec, found.Infra, existing.Items)
	if doubt := found.doubt(selection, existing.Items); doubt != nil {
		return report.Outcome{Err: p.keepClasses(ctx, t, existing.Items, doubt)}
	}
	p.selected = true
	if err := errors.Join(p.writeClasses(ctx, t, selection, existing.Items), p.retireClasses(ctx, t, selection, existing.Items)); err != nil {
		return report.Outcome{Err: err}
	}
	return p.judge(selection)
}

// doubt returns why a selection must not be acted on: the look-up failed, found nothing, or missed the very facts that a
// class of the tenant rests on.
func (l lookup) doubt(selection classes.Selection, existing []storagev1.StorageClass) error {
	switch {
	case l.err != nil:
		return l.err
	case len(l.Classes) == 0:
		return errNoClasses
	}
	for _, withheld := range selection.Withheld {
		unjudged := withheld.Reason == string(infrav1.ReachUnknown) || withheld.Reason == classes.NoZones
		if unjudged && slices.ContainsFunc(existing, func(class storagev1.StorageClass) bool {
			return wasFound(class) && class.Parameters[classes.InfraClassParameter] == withheld.InfraClass
		}) {
			return l.gap
		}
	}
	return nil
}

// wasFound is true of a tenant class that an earlier look-up gave rise to.
func wasFound(class storagev1.StorageClass) bool {
	r := classes.Record(&class)
	return r != nil && !r.Fallback
}

// keepClasses serves the tenant while the infra cluster's classes are in doubt. It removes nothing.
func (p *pass) keepClasses(ctx context.Context, t *tenant, existing []storagev1.StorageClass, doubt error) error {
	spec, status := p.bridge.Spec, p.bridge.Status
	cause := problem.As(doubt)
	switch {
	case cause != nil && !cause.Stalled && cause.Reason != infrav1.ReasonUnreachable:
		return doubt // The look-up has not failed yet.
	case len(status.Classes)+len(status.Withheld) > 0 && !slices.ContainsFunc(status.Classes, func(c infrav1.PropagatedClass) bool { return c.Fallback }):
		if err := p.writeClasses(ctx, t, classes.Repeat(spec, status, existing), existing); err != nil {
			return err
		}
	case !slices.ContainsFunc(existing, wasFound):
		if err := p.writeClasses(ctx, t, classes.Fallback(spec, existing), existing); err != nil {
			return err
		}
		return problem.Stalled(infrav1.ReasonFallback,
			"%v; until that changes, the tenant gets only the default class, which is assumed to exist, and its alias, if spec.include and spec.exclude admit it", doubt)
	}
	return problem.Stalled(infrav1.ReasonLookupFailed, "%v; until that changes, the tenant keeps the classes that it has", doubt)
}

// writeClasses makes the tenant's classes match a selection. The default goes last, so that there are never two.
func (p *pass) writeClasses(ctx context.Context, t *tenant, selection classes.Selection, existing []storagev1.StorageClass) error {
	byName := map[string]*storagev1.StorageClass{}
	var errs []error
	for i := range existing {
		class := &existing[i]
		byName[class.Name] = class
		if selection.Class(class.Name) == nil {
			errs = append(errs, p.writeClass(ctx, t, class, selection.Demoted(class)))
		}
	}
	for _, isDefault := range []bool{false, true} {
		for _, class := range selection.Classes {
			if class.Default == isDefault {
				errs = append(errs, p.writeClass(ctx, t, byName[class.Name], selection.Object(class, byName[class.Name])))
			}
		}
	}
	status := &p.bridge.Status
	status.Classes, status.Withheld, status.DefaultClass = selection.Classes, selection.Withheld, selection.Default
	return errors.Join(errs...)
}

// alteration is a class that the tenant's admission stored otherwise than it was sent.
type alteration struct{ sent, stored *storagev1.StorageClass }

func (a alteration) problem() error {
	return problem.Stalled(infrav1.ReasonTenantInterferes,
		"something in the tenant, such as a mutating webhook, changes the %s of StorageClass %s as it is written; exempt the class from that, and then delete it",
		classes.Difference(a.sent, a.stored), a.sent.Name)
}

// writeClass leaves in existing, if there is one, what was written. It does not repeat a write that the tenant has altered.
func (p *pass) writeClass(ctx context.Context, t *tenant, existing, wanted *storagev1.StorageClass) (err error) {
	sent := wanted.DeepCopy()
	last, altered := p.memory.altered[wanted.Name]
	altered = altered && classes.Difference(last.sent, sent) == ""
	switch {
	case existing == nil:
		err = t.Create(ctx, wanted)
	case equality.Semantic.DeepEqual(existing, wanted):
		return nil
	case altered && classes.Difference(last.stored, existing) == "":
		return last.problem()
	case classes.MustRecreate(existing, wanted):
		// Volumes and claims do not depend on the class object, so nothing is lost.
		if err = safely.Delete(ctx, t, existing); err == nil {
			wanted.ObjectMeta = metav1.ObjectMeta{Name: wanted.Name, Labels: wanted.Labels, Annotations: wanted.Annotations}
			err = t.Create(ctx, wanted)
		}
	default:
		err = client.IgnoreNotFound(t.Update(ctx, wanted))
	}
	switch {
	case apierrors.IsAlreadyExists(err) && altered:
		return last.problem()
	case client.IgnoreAlreadyExists(err) != nil: // The cache lagged if the class is there already, and its watch will wake us.
		return fmt.Errorf("writing the tenant's StorageClass %s: %w", wanted.Name, err)
	case existing != nil:
		*existing = *wanted
	}
	if delete(p.memory.altered, wanted.Name); classes.Difference(sent, wanted) == "" {
		return nil
	}
	p.memory.altered[wanted.Name] = alteration{sent, wanted}
	return p.memory.altered[wanted.Name].problem()
}

func (p *pass) judge(selection classes.Selection) report.Outcome {
	if len(selection.Classes) == 0 && len(selection.Conflicts) == 0 {
		return report.Outcome{Err: problem.Stalled(infrav1.ReasonAllWithheld, "every infra class is withheld; status.withheld gives each one's cause and remedy")}
	}
	reason, notes := infrav1.ReasonPropagated, []string{}
	if len(selection.Conflicts) > 0 {
		reason = infrav1.ReasonPartlyPropagated
		notes = append(notes, "the tenant has its own class under the name "+strings.Join(selection.Conflicts, ", ")+", which is left alone (see status.withheld)")
	}
	wanted := string(p.bridge.Spec.DefaultClass)
	if wanted != "" && selection.Class(wanted) == nil && selection.Class(classes.TenantName(p.bridge.Spec, wanted)) == nil {
		notes = append(notes, "spec.defaultClass names "+wanted+", which is not propagated")
	}
	return report.Outcome{Reason: reason, Message: strings.Join(notes, "; ")}
}
