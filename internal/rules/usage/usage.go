// Package usage counts a tenant's storage against its limits.
package usage

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Amount is some storage.
type Amount struct {
	Bytes              int64
	Volumes, Snapshots int32
}

func (a Amount) plus(b Amount) Amount {
	// Eight volumes of the largest size would overflow.
	return Amount{a.Bytes + min(b.Bytes, math.MaxInt64-a.Bytes), a.Volumes + b.Volumes, a.Snapshots + b.Snapshots}
}

// Usage holds the amount of each infra class.
type Usage map[string]Amount

// Add counts an amount of a class.
func (u Usage) Add(class string, amount Amount) { u[class] = u[class].plus(amount) }

func (u Usage) total() (sum Amount) {
	for _, amount := range u {
		sum = sum.plus(amount)
	}
	return sum
}

// Unlimited is true if no limit is set.
func Unlimited(limits infrav1.StorageAmounts) bool {
	return limits.Amounts == infrav1.Amounts{} && len(limits.Classes) == 0
}

// Admit names the first limit that more would exceed, with the figures. A tenant that is over one limit may still have
// more of what another counts.
func (u Usage) Admit(limits infrav1.StorageAmounts, more Usage) error {
	err := admit(limits.Amounts, u.total(), more.total(), "")
	for _, class := range limits.Classes {
		name := string(class.InfraClass)
		err = cmp.Or(err, admit(class.Amounts, u[name], more[name], " for infra class "+name))
	}
	return err
}

func admit(limit infrav1.Amounts, used, more Amount, scope string) error {
	over := func(what string, more, used, limit *resource.Quantity) error {
		sum := used.DeepCopy()
		if sum.Add(*more); limit == nil || more.Sign() <= 0 || sum.Cmp(*limit) <= 0 {
			return nil
		}
		return fmt.Errorf("the StorageBridge's limit of %s%s is %s, with %s in use and %s more requested", what, scope, limit, used, more)
	}
	return cmp.Or(
		over("storage", size(more.Bytes), size(used.Bytes), limit.Storage),
		over("volumes", count(&more.Volumes), count(&used.Volumes), count(limit.Volumes)),
		over("snapshots", count(&more.Snapshots), count(&used.Snapshots), count(limit.Snapshots)),
	)
}

func size(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }

func count(n *int32) *resource.Quantity {
	if n == nil {
		return nil
	}
	return resource.NewQuantity(int64(*n), resource.DecimalSI)
}

// Amounts returns the usage as a status shows it. A volume whose class is not known counts only towards the whole.
func (u Usage) Amounts() infrav1.StorageAmounts {
	shown := func(a Amount) infrav1.Amounts {
		return infrav1.Amounts{Storage: size(a.Bytes), Volumes: &a.Volumes, Snapshots: &a.Snapshots}
	}
	amounts := infrav1.StorageAmounts{Amounts: shown(u.total())}
	for _, class := range slices.Sorted(maps.Keys(u)) {
		if class != "" {
			amounts.Classes = append(amounts.Classes, infrav1.ClassAmounts{InfraClass: infrav1.ClassName(class), Amounts: shown(u[class])})
		}
	}
	return amounts
}
