package cdi

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
)

// installation returns the CDI object, as the operator of the release that the simulator follows leaves it.
func installation() *cdiv1.CDI {
	cdi := &cdiv1.CDI{ObjectMeta: metav1.ObjectMeta{Name: "cdi"}}
	cdi.Status.Phase, cdi.Status.ObservedVersion = "Deployed", "v1.66.0"
	return cdi
}
