package takeover

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const (
	labelsFlag          = "infra-cluster-labels"
	enforcementVariable = "INFRA_STORAGE_CLASS_ENFORCEMENT"
)

// Controller holds the settings of kubevirt-csi's controller.
type Controller struct {
	infrav1.Takeover
	InfraNamespace string
	Enforcement    Enforcement
}

// Enforcement is kubevirt-csi's limit on infra classes.
type Enforcement struct {
	AllowAll bool `yaml:"allowAll"`
	// AllowDefault admits a tenant class that names no infra class.
	AllowDefault           bool       `yaml:"allowDefault"`
	AllowList              []string   `yaml:"allowList"`
	StorageSnapshotMapping []struct{} `yaml:"storageSnapshotMapping"`
}

// NeedsDefault is true if BridgeSpec must be told the infra cluster's default class.
func (e Enforcement) NeedsDefault() bool { return e.AllowDefault && !e.AllowAll }

// ConfigMaps reads a ConfigMap beside a Deployment, and returns nil if there is none.
type ConfigMaps func(name string) (*corev1.ConfigMap, error)

// ReadController returns the settings that the controller would start with.
func ReadController(deployment *appsv1.Deployment, configMaps ConfigMaps) (c Controller, err error) {
	container := containerWith(deployment, labelsFlag)
	if container == nil {
		return Controller{}, errors.New("no container has the flag --" + labelsFlag)
	}
	env := &environment{namespace: deployment.Namespace, container: container, configMaps: configMaps}
	c.InfraNamespace, c.VolumePrefix = env.expand(flag(container, "infra-cluster-namespace")), env.expand(flag(container, "volume-prefix"))
	labelList := env.expand(flag(container, labelsFlag))
	enforcement, _ := env.lookUp(enforcementVariable)
	if env.err != nil {
		return Controller{}, env.err
	}
	if c.Labels, err = labels.ConvertSelectorToLabelsMap(labelList); err != nil {
		return Controller{}, fmt.Errorf("--%s: %w", labelsFlag, err)
	}
	c.Enforcement.AllowAll = enforcement == ""
	if err := yaml.Unmarshal([]byte(enforcement), &c.Enforcement); err != nil {
		return Controller{}, fmt.Errorf("%s: %w", enforcementVariable, err)
	}
	return c, nil
}

// BridgeSpec returns the spec that serves the controller's volumes, and allows the same infra classes. The default class is
// empty if there is none.
func (c Controller) BridgeSpec(cluster, defaultClass string) infrav1.StorageBridgeSpec {
	spec := infrav1.StorageBridgeSpec{ClusterName: cluster, InfraNamespace: c.InfraNamespace, Takeover: &c.Takeover}
	if c.Enforcement.AllowAll {
		return spec
	}
	allowed := slices.Clone(c.Enforcement.AllowList)
	if c.Enforcement.AllowDefault {
		allowed = append(allowed, defaultClass)
	}
	slices.Sort(allowed)
	for _, class := range slices.Compact(allowed) {
		// The old list holds names, in which a wildcard matched nothing.
		if class != "" && !strings.ContainsAny(class, "*?") {
			spec.Include = append(spec.Include, infrav1.ClassPattern(class))
		}
	}
	if len(spec.Include) == 0 {
		spec.Exclude = []infrav1.ClassPattern{"*"} // An empty Include would admit all.
	}
	return spec
}

// environment resolves only the variables that are asked for, and keeps the first failure.
type environment struct {
	namespace  string
	container  *corev1.Container
	configMaps ConfigMaps
	err        error
}

var reference = regexp.MustCompile(`\$\(\w+\)`)

func (e *environment) expand(text string) string {
	return reference.ReplaceAllStringFunc(text, func(ref string) string {
		if value, defined := e.lookUp(strings.Trim(ref, "$()")); defined {
			return value
		}
		return ref
	})
}

func (e *environment) lookUp(name string) (value string, defined bool) {
	for _, variable := range slices.Backward(e.container.Env) {
		if variable.Name == name {
			value, err := e.valueOf(variable)
			e.fail(name, err)
			return value, true
		}
	}
	if len(e.container.EnvFrom) > 0 {
		e.fail(name, errors.New("it may come from envFrom, which is not read"))
	}
	return "", false
}

func (e *environment) fail(name string, err error) {
	if e.err == nil && err != nil {
		e.err = fmt.Errorf("the variable %s: %w", name, err)
	}
}

func (e *environment) valueOf(variable corev1.EnvVar) (string, error) {
	switch from := variable.ValueFrom; {
	case from == nil:
		return variable.Value, nil
	case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
		return e.namespace, nil
	case from.ConfigMapKeyRef == nil:
		return "", errors.New("it comes from neither a ConfigMap nor the Pod's namespace")
	}
	ref := variable.ValueFrom.ConfigMapKeyRef
	configMap, err := e.configMaps(ref.Name)
	if err != nil {
		return "", err
	}
	value, found := ptr.Deref(configMap, corev1.ConfigMap{}).Data[ref.Key]
	if !found && !ptr.Deref(ref.Optional, false) {
		return "", fmt.Errorf("there is no ConfigMap %s with the key %s", ref.Name, ref.Key)
	}
	return value, nil
}
