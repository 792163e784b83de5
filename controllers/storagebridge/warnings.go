package storagebridge

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/quantity"
	"github.com/capi-berth/berth/internal/rules/classes"
)

// checkRules finds the names in the spec that fit no class, and whether data depends on one of them.
func (p *pass) checkRules(found lookup) (_ report.Outcome, endangersData bool) {
	if found.err != nil || len(found.Classes) == 0 {
		return report.Outcome{}, false
	}
	var texts []string
	for _, entry := range classes.FindUnmatched(p.bridge.Spec, found.Classes) {
		texts, endangersData = append(texts, entry.String()), endangersData || entry.Retains
	}
	if len(texts) == 0 {
		return report.Outcome{Reason: infrav1.ReasonMatched}, false
	}
	return report.Outcome{Err: problem.Stalled(infrav1.ReasonNoSuchClass, "%s; correct or remove that", strings.Join(texts, "; "))}, endangersData
}

// checkGuard finds nothing while the infra cluster cannot be reached.
func (p *pass) checkGuard(ctx context.Context) report.Outcome {
	if p.infraErr == nil {
		if err := p.infra.CheckNamespaceGuard(ctx); err == nil || infracluster.IsVerdict(err) {
			return report.Outcome{Err: err, Reason: infrav1.ReasonGuarded}
		}
	}
	return report.Outcome{}
}

// checkQuantities refuses a negative quantity, which is also what decoding makes of one that is out of bounds.
func (p *pass) checkQuantities() error {
	spec := p.bridge.Spec
	quantities := map[string][]resource.Quantity{}
	for name, container := range map[string]infrav1.Container{
		"controller": spec.Driver.Controller, "node": spec.Driver.Node, "provisioner": spec.Driver.Provisioner,
		"attacher": spec.Driver.Attacher, "resizer": spec.Driver.Resizer, "snapshotter": spec.Driver.Snapshotter,
	} {
		if r := container.Resources; r != nil {
			quantities["spec.driver."+name+".resources"] = slices.AppendSeq(slices.Collect(maps.Values(r.Requests)), maps.Values(r.Limits))
		}
	}
	for _, limit := range append(slices.Clone(spec.Limits.Classes), infrav1.ClassAmounts{Amounts: spec.Limits.Amounts}) {
		quantities["spec.limits"] = append(quantities["spec.limits"], ptr.Deref(limit.Storage, resource.Quantity{}))
	}
	for _, field := range slices.Sorted(maps.Keys(quantities)) {
		if slices.ContainsFunc(quantities[field], func(q resource.Quantity) bool { return q.Sign() < 0 }) {
			return problem.Stalled(infrav1.ReasonInvalidQuantity, "%s has a value that is negative or not %s; correct it", field, quantity.Bounds)
		}
	}
	return nil
}
