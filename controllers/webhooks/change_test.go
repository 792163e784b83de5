package webhooks

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func TestOnlyAChangeOfMeaningCounts(t *testing.T) {
	for name, c := range map[string]struct{ before, after, path string }{
		"order and spacing":       {`{"a":1,"b":[2]}`, `{ "b": [2], "a": 1 }`, ""},
		"a null from a Go client": {`{"metadata":{}}`, `{"metadata":{"creationTimestamp":null}}`, ""},
		"a field unknown to us":   {`{"future":{"x":1}}`, `{"future":{"x":2}}`, "vm.spec.future.x"},
		"an empty object":         {`{"devices":{}}`, `{"devices":{"tpm":{}}}`, "vm.spec.devices.tpm"},
		"a removed field":         {`{"a":1,"b":false}`, `{"a":1}`, "vm.spec.b"},
		"an item":                 {`{"a":[1,2]}`, `{"a":[1,3]}`, "vm.spec.a[1]"},
		"a longer list":           {`{"a":[1]}`, `{"a":[1,2]}`, "vm.spec.a"},
		"a type":                  {`{"a":"1"}`, `{"a":[1]}`, "vm.spec.a"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			vm := func(text string) infrav1.VirtualMachineTemplateSpec {
				return infrav1.VirtualMachineTemplateSpec{Spec: runtime.RawExtension{Raw: []byte(text)}}
			}
			path, err := firstChange(field.NewPath("vm"), vm(c.before), vm(c.after))
			g.Expect(err).NotTo(HaveOccurred())
			if c.path == "" {
				g.Expect(path).To(BeNil())
			} else {
				g.Expect(path.String()).To(Equal(c.path))
			}
		})
	}
}
