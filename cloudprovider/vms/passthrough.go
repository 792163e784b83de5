package vms

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// withUnknownFields returns the VM with those fields of its template put back that decoding dropped. They belong to a
// KubeVirt newer than our API module.
func withUnknownFields(vm *kubevirtv1.VirtualMachine, template *infrav1.VirtualMachineTemplateSpec) (*unstructured.Unstructured, error) {
	var written map[string]any
	if err := json.Unmarshal(template.Spec.Raw, &written); err != nil {
		return nil, err
	}
	decoded, err := template.Decode()
	if err != nil {
		return nil, err
	}
	understood, err := runtime.DefaultUnstructuredConverter.ToUnstructured(decoded)
	if err != nil {
		return nil, err
	}
	rendered, err := runtime.DefaultUnstructuredConverter.ToUnstructured(vm)
	if err != nil {
		return nil, err
	}
	graft(written, understood, rendered["spec"])
	delete(rendered, "status")
	return &unstructured.Unstructured{Object: rendered}, nil
}

// graft copies into rendered whatever is in written but not in understood.
func graft(written, understood, rendered any) {
	switch written := written.(type) {
	case map[string]any:
		understood, _ := understood.(map[string]any)
		rendered, ok := rendered.(map[string]any)
		if !ok {
			return
		}
		for key, value := range written {
			if known, ok := understood[key]; ok {
				graft(value, known, rendered[key])
			} else if _, taken := rendered[key]; !taken {
				rendered[key] = value
			}
		}
	case []any:
		understood, _ := understood.([]any)
		rendered, _ := rendered.([]any)
		for i := range min(len(written), len(understood), len(rendered)) {
			graft(written[i], understood[i], rendered[i])
		}
	}
}
