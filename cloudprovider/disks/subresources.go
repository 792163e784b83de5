package disks

import (
	"context"
	"encoding/json"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Subresources makes KubeVirt's subresource calls in one namespace. A test holds them equal to kubevirt.io/client-go's.
type Subresources struct {
	client    rest.Interface
	namespace string
}

// NewSubresources returns the calls for a namespace.
func NewSubresources(config *rest.Config, httpClient *http.Client, namespace string) (*Subresources, error) {
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.GroupVersion = &schema.GroupVersion{Group: kubevirtv1.SubresourceGroupName, Version: "v1"}
	config.ContentType = runtime.ContentTypeJSON
	config.NegotiatedSerializer = clientgoscheme.Codecs.WithoutConversion()
	client, err := rest.RESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return &Subresources{client: client, namespace: namespace}, nil
}

// AddVolume asks for a volume to be added to a VM, and to its VMI if it has one.
func (s *Subresources) AddVolume(ctx context.Context, vm string, options *kubevirtv1.AddVolumeOptions) error {
	return put(ctx, s, "virtualmachines", vm, "addvolume", options)
}

// RemoveVolume undoes AddVolume.
func (s *Subresources) RemoveVolume(ctx context.Context, vm, volume string) error {
	return put(ctx, s, "virtualmachines", vm, "removevolume", &kubevirtv1.RemoveVolumeOptions{Name: volume})
}

// RemoveInstanceVolume removes a volume that only the VMI has.
func (s *Subresources) RemoveInstanceVolume(ctx context.Context, vmi, volume string) error {
	return put(ctx, s, "virtualmachineinstances", vmi, "removevolume", &kubevirtv1.RemoveVolumeOptions{Name: volume})
}

// Restart asks for a VM's VMI to be replaced.
func (s *Subresources) Restart(ctx context.Context, vm string) error {
	return put(ctx, s, "virtualmachines", vm, "restart", &kubevirtv1.RestartOptions{})
}

type callOptions interface {
	kubevirtv1.AddVolumeOptions | kubevirtv1.RemoveVolumeOptions | kubevirtv1.RestartOptions
}

func put[T callOptions](ctx context.Context, s *Subresources, resource, name, action string, options *T) error {
	body, err := json.Marshal(options)
	if err != nil {
		return err
	}
	return s.client.Put().Namespace(s.namespace).Resource(resource).Name(name).SubResource(action).Body(body).Do(ctx).Error()
}
