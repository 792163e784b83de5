// Package quantity decodes JSON whose quantities somebody else wrote. Kubernetes' parser works out every digit, so that
// 1e-999999999 takes it for ever, and a CRD's schema admits that.
package quantity

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Bounds says what a quantity may be, for messages.
const Bounds = "a quantity such as 10Gi, of at most 30 digits and an exponent of at most two"

var bounded = regexp.MustCompile(`^\s*[+-]?[0-9.]{1,31}([a-zA-Z]{0,2}|[eE][+-]?[0-9]{1,2})\s*$`)

// Check names a quantity in data that cannot be decoded into the given value, or not quickly.
func Check[T any](data []byte, into T) error {
	_, refused, err := screen(data, reflect.TypeOf(into))
	if len(refused) > 0 {
		return fmt.Errorf("%s must be %s", refused[0], Bounds)
	}
	return err
}

// UnmarshalLeniently decodes a quantity that Check would refuse as -1. It is for stored objects, of which one that fails
// to decode would stop the watch of all. Whoever uses the quantity must refuse a negative one.
func UnmarshalLeniently[T any](data []byte, into *T) error {
	tree, refused, err := screen(data, reflect.TypeFor[T]())
	if len(refused) > 0 {
		data, err = json.Marshal(tree)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// screen returns data as a tree, with -1 for each quantity that is refused, and the paths of those.
func screen(data []byte, goType reflect.Type) (tree any, refused []*field.Path, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, nil, err
	}
	var s screener
	tree = s.walk(tree, goType, nil)
	return tree, s.refused, nil
}

type screener struct{ refused []*field.Path }

func (s *screener) walk(value any, goType reflect.Type, path *field.Path) any {
	for goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	if goType == reflect.TypeFor[resource.Quantity]() {
		if value != nil && !valid(fmt.Sprint(value)) {
			s.refused = append(s.refused, path)
			return "-1"
		}
		return value
	}
	switch value := value.(type) {
	case []any:
		for i := 0; i < len(value) && goType.Kind() == reflect.Slice; i++ {
			value[i] = s.walk(value[i], goType.Elem(), path.Index(i))
		}
	case map[string]any:
		for key, entry := range value {
			if entryType := typeAt(goType, key); entryType != nil {
				value[key] = s.walk(entry, entryType, path.Child(key))
			}
		}
	}
	return value
}

func valid(text string) bool {
	if !bounded.MatchString(text) {
		return false
	}
	_, err := resource.ParseQuantity(strings.TrimSpace(text))
	return err == nil
}

// structFields holds the reflect.VisibleFields of each type.
var structFields sync.Map

// typeAt returns the type that a key is decoded into, or nil. As encoding/json does, it ignores case.
func typeAt(goType reflect.Type, key string) reflect.Type {
	if goType.Kind() == reflect.Map {
		return goType.Elem()
	}
	if goType.Kind() != reflect.Struct {
		return nil
	}
	fields, known := structFields.Load(goType)
	if !known {
		fields, _ = structFields.LoadOrStore(goType, reflect.VisibleFields(goType))
	}
	for _, f := range fields.([]reflect.StructField) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); strings.EqualFold(name, key) {
			return f.Type
		}
	}
	return nil
}
