package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Delete deletes retained and orphaned volumes and snapshots by name, or by infra namespace and name. If any of them is
// refused, none is deleted. clusterGone is the user's word that a cluster which was not found no longer exists.
func (inv *Inventory) Delete(ctx context.Context, progress io.Writer, names []string, clusterGone bool) error {
	var (
		chosen   []*Entry
		refusals []error
	)
	for _, name := range names {
		if e, err := inv.find(name); err != nil {
			refusals = append(refusals, err)
		} else if !slices.Contains(chosen, e) {
			chosen = append(chosen, e)
		}
	}
	for _, e := range chosen {
		refusals = append(refusals, e.refusal(chosen, clusterGone))
	}
	if err := errors.Join(refusals...); err != nil {
		return fmt.Errorf("nothing was deleted: %w", err)
	}
	// Snapshots go before their sources.
	for _, e := range slices.Concat(inv.Snapshots, inv.Volumes) {
		if !slices.Contains(chosen, e) {
			continue
		}
		if err := e.item.Delete(ctx, e.place.conn); apierrors.IsConflict(err) {
			return fmt.Errorf("%s changed a moment ago and was not deleted; look at it again", e.Name)
		} else if err != nil {
			return fmt.Errorf("deleting %s: %w", e.Name, err)
		}
		fmt.Fprintf(progress, "deleted %s/%s\n", e.InfraNamespace, e.Name)
	}
	return nil
}

func (inv *Inventory) find(name string) (*Entry, error) {
	found := slices.DeleteFunc(slices.Concat(inv.Volumes, inv.Snapshots), func(e *Entry) bool { return e.Name != name && e.InfraNamespace+"/"+e.Name != name })
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("there is no bridged volume or snapshot %q", name)
	case 1:
		return found[0], nil
	}
	var places []string
	for _, e := range found {
		places = append(places, fmt.Sprintf("%s/%s at %s", e.InfraNamespace, e.Name, e.Infra))
	}
	return nil, fmt.Errorf("%q could be %s; put the infra namespace first, or use the infra cluster's kubeconfig", name, strings.Join(places, " or "))
}

func (e *Entry) refusal(chosen []*Entry, clusterGone bool) error {
	switch {
	case len(e.VMs) > 0:
		return fmt.Errorf("%s is in use: VM %s lists it", e.Name, e.VMs[0])
	case e.State != Retained && e.State != Orphaned:
		return fmt.Errorf("%s is %s: %s", e.Name, e.State, cmp.Or(e.Reason, "its tenant still has it, so delete it there"))
	case e.presumed && !clusterGone:
		return fmt.Errorf("%s may still be wanted: %s; to delete it anyway, add --cluster-gone", e.Name, e.Reason)
	}
	for _, dependent := range e.place.listing.Dependents(e.item) {
		if !slices.ContainsFunc(chosen, func(other *Entry) bool { return other.item.GetUID() == dependent.GetUID() }) {
			return fmt.Errorf("%s needs %s; delete it first, or name it too", dependent.GetName(), e.Name)
		}
	}
	return nil
}
