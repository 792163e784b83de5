package vms

import (
	"context"
	"strings"

	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypeapi "kubevirt.io/api/instancetype"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"

	"github.com/capi-berth/berth/internal/infracluster"
)

// Instancetype reads the instancetype that a VM names, which is cluster-wide unless its kind says otherwise.
func Instancetype(ctx context.Context, infra *infracluster.Access, matcher kubevirtv1.InstancetypeMatcher) (*instancetypev1.VirtualMachineInstancetypeSpec, error) {
	if kind := strings.ToLower(matcher.Kind); kind == instancetypeapi.SingularResourceName || kind == instancetypeapi.PluralResourceName {
		instancetype, err := infracluster.Of[*instancetypev1.VirtualMachineInstancetype](infra).Get(ctx, matcher.Name)
		if err != nil {
			return nil, err
		}
		return &instancetype.Spec, nil
	}
	instancetype, err := infracluster.Of[*instancetypev1.VirtualMachineClusterInstancetype](infra).Get(ctx, matcher.Name)
	if err != nil {
		return nil, err
	}
	return &instancetype.Spec, nil
}
