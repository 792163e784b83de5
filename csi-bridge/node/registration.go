package node

import (
	"context"
	"fmt"
	"os"

	"k8s.io/klog/v2"
	registerv1 "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// registration answers kubelet's plugin watcher, which is node-driver-registrar's job in other drivers.
type registration struct {
	registerv1.UnimplementedRegistrationServer

	endpoint, readyFile string
	// fail ends the plugin, so that a refusal shows in the pod's status and the restart tries again.
	fail func(error)
}

func (r registration) GetInfo(context.Context, *registerv1.InfoRequest) (*registerv1.PluginInfo, error) {
	return &registerv1.PluginInfo{
		Type:              registerv1.CSIPlugin,
		Name:              infrav1.CSIDriverName,
		Endpoint:          r.endpoint,
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r registration) NotifyRegistrationStatus(ctx context.Context, result *registerv1.RegistrationStatus) (*registerv1.RegistrationStatusResponse, error) {
	if !result.GetPluginRegistered() {
		r.fail(fmt.Errorf("kubelet refused the plugin: %s", result.GetError()))
	} else if err := os.WriteFile(r.readyFile, nil, 0o600); err != nil {
		r.fail(err)
	} else {
		klog.FromContext(ctx).Info("Registered with kubelet")
	}
	return &registerv1.RegistrationStatusResponse{}, nil
}
