package podrunner

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

var (
	tagAndDigest = regexp.MustCompile(`(:[^:/@]+)?(@.*)?$`)
	reference    = regexp.MustCompile(`\$\(\w+\)`)
)

func (p *Pod) command(container corev1.Container) (controlplane.Command, error) {
	command := controlplane.Command{
		Name: p.Name + "-" + container.Name,
		Path: p.runner.Programs[tagAndDigest.ReplaceAllString(container.Image, "")],
	}
	if command.Path == "" {
		return command, fmt.Errorf("there is no local program for the image %s", container.Image)
	}
	variables := map[string]string{}
	expand := func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(ref string) string {
			if value, defined := variables[strings.Trim(ref, "$()")]; defined {
				return value
			}
			return ref
		})
	}
	for _, variable := range container.Env {
		value, err := p.value(variable)
		if err != nil {
			return command, err
		}
		variables[variable.Name] = expand(value)
		command.Env = append(command.Env, variable.Name+"="+p.localize(container, variables[variable.Name]))
	}
	for _, arg := range slices.Concat(container.Command[min(1, len(container.Command)):], container.Args) {
		arg = expand(arg)
		if flag, value, ok := strings.Cut(arg, "="); ok {
			arg = flag + "=" + p.localize(container, value)
		} else {
			arg = p.localize(container, arg)
		}
		command.Args = append(command.Args, arg)
	}
	return command, nil
}

func (p *Pod) value(variable corev1.EnvVar) (string, error) {
	if variable.ValueFrom == nil {
		return variable.Value, nil
	}
	switch ptr.Deref(variable.ValueFrom.FieldRef, corev1.ObjectFieldSelector{}).FieldPath {
	case "metadata.name":
		return p.Name, nil
	case "metadata.namespace":
		return p.Namespace, nil
	}
	return "", fmt.Errorf("the source of the variable %s is not supported", variable.Name)
}

// localize turns a declared port ("8080" or ":8080") and a path in a mounted volume into their local forms.
func (p *Pod) localize(container corev1.Container, value string) string {
	for port, address := range p.ports {
		switch number := strconv.Itoa(int(port)); value {
		case number:
			return strconv.Itoa(int(address.Port()))
		case ":" + number:
			return address.String()
		}
	}
	file := strings.TrimPrefix(value, "unix://")
	for _, mount := range container.VolumeMounts {
		if rest, ok := strings.CutPrefix(file+"/", path.Clean(mount.MountPath)+"/"); ok {
			return strings.TrimSuffix(value, file) + filepath.Join(p.VolumePath(mount.Name), mount.SubPath, rest)
		}
	}
	return value
}

// serviceAccount returns the environment that stands in for a mounted token, whose path no program lets us choose.
func (p *Pod) serviceAccount(ctx context.Context) ([]string, error) {
	if !ptr.Deref(p.spec.AutomountServiceAccountToken, true) {
		return nil, nil
	}
	config, err := p.runner.Server.ServiceAccount(ctx, p.Namespace, cmp.Or(p.spec.ServiceAccountName, "default"))
	if err != nil {
		return nil, err
	}
	kubeconfig, err := p.runner.Server.WriteKubeconfig(p.Name, config)
	return []string{"KUBECONFIG=" + kubeconfig}, err
}
