package podrunner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	followInterval = time.Second
	// current links to the files of a projected volume, as under a kubelet.
	current = "..data"
)

// followVolumes keeps projected volumes up to date until the Pod ends or the supervisor removes its folder.
func (p *Pod) followVolumes(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, followInterval, false, func(ctx context.Context) (bool, error) {
		// Like a kubelet, keep the last content while its source cannot be read.
		return errors.Is(p.projectVolumes(ctx), fs.ErrNotExist), nil
	})
}

func (p *Pod) projectVolumes(ctx context.Context) error {
	for _, volume := range p.spec.Volumes {
		dir := p.VolumePath(volume.Name)
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if volume.EmptyDir != nil {
			continue
		}
		files, err := p.content(ctx, volume)
		if err == nil {
			err = project(dir, files)
		}
		if err != nil {
			return fmt.Errorf("volume %s: %w", volume.Name, err)
		}
	}
	return nil
}

func (p *Pod) content(ctx context.Context, volume corev1.Volume) (map[string][]byte, error) {
	get := func(name string, optional *bool, obj client.Object) error {
		err := p.runner.Server.Client.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: name}, obj)
		if ptr.Deref(optional, false) {
			return client.IgnoreNotFound(err)
		}
		return err
	}
	switch {
	case volume.Secret != nil:
		secret := &corev1.Secret{}
		if err := get(volume.Secret.SecretName, volume.Secret.Optional, secret); err != nil {
			return nil, err
		}
		return choose(secret.Data, volume.Secret.Items)
	case volume.ConfigMap != nil:
		configMap := &corev1.ConfigMap{}
		if err := get(volume.ConfigMap.Name, volume.ConfigMap.Optional, configMap); err != nil {
			return nil, err
		}
		data := map[string][]byte{}
		maps.Copy(data, configMap.BinaryData)
		for key, text := range configMap.Data {
			data[key] = []byte(text)
		}
		return choose(data, volume.ConfigMap.Items)
	}
	return nil, errors.New("only emptyDir, secret and configMap are supported")
}

func choose(data map[string][]byte, items []corev1.KeyToPath) (map[string][]byte, error) {
	if len(items) == 0 {
		return data, nil
	}
	files := map[string][]byte{}
	for _, item := range items {
		content, ok := data[item.Key]
		if !ok {
			return nil, fmt.Errorf("there is no key %q", item.Key)
		}
		files[item.Path] = content
	}
	return files, nil
}

// project replaces all files at once by swapping a link, which is what programs that follow a volume must cope with.
func project(dir string, files map[string][]byte) error {
	if holds(filepath.Join(dir, current), files) {
		return nil
	}
	version, err := os.MkdirTemp(dir, "..")
	if err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(version, name), content, 0o600); err != nil {
			return err
		}
	}
	next := filepath.Join(dir, current+"_tmp")
	if err := errors.Join(os.Symlink(filepath.Base(version), next), os.Rename(next, filepath.Join(dir, current))); err != nil {
		return err
	}
	for name := range files {
		if err := os.Symlink(filepath.Join(current, name), filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func holds(dir string, files map[string][]byte) bool {
	for name, content := range files {
		if found, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(found, content) {
			return false
		}
	}
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == len(files)
}
