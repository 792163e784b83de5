package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	kubevirtv1 "kubevirt.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/test/lab"
)

// floorCommand makes this binary the floor.
const floorCommand = "floor"

// floor is a provider with no logic. It makes six writes for each machine, and reads nothing but its watches.
type floor struct {
	client.Client
	stop          context.CancelCauseFunc
	connectTenant sync.Once
	done          stamps
}

func runFloor(ctx context.Context) (err error) {
	flags := pflag.NewFlagSet(floorCommand, pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	health := flags.String("health-addr", "", "")
	if err := flags.Parse(os.Args[2:]); err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	f := &floor{}
	if f.Client, err = client.New(config, client.Options{Scheme: scheme.Scheme}); err != nil {
		return err
	}
	ctx, f.stop = context.WithCancelCause(ctx)
	err = errors.Join(
		follow(ctx, config, &infrav1.KubevirtMachine{}, func(machine *infrav1.KubevirtMachine) {
			if len(machine.OwnerReferences) > 0 {
				f.once("create "+machine.Name, func() error { return f.create(ctx, machine.DeepCopy()) })
			}
		}, nil),
		follow(ctx, config, &kubevirtv1.VirtualMachineInstance{}, func(vmi *kubevirtv1.VirtualMachineInstance) {
			if vmi.IsRunning() {
				f.once("report "+vmi.Name, func() error { return f.report(ctx, vmi) })
			}
		}, nil),
	)
	if err != nil {
		return err
	}
	go func() {
		f.stop(http.ListenAndServe(*health, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	}()
	<-ctx.Done()
	return context.Cause(ctx)
}

func (f *floor) once(step string, do func() error) {
	if f.done.stamp(step) {
		go func() {
			if err := do(); err != nil {
				f.stop(fmt.Errorf("%s: %w", step, err))
			}
		}()
	}
}

func merge(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

const providerIDPatch = `{"spec":{"providerID":"kubevirt://%s"}}`

func (f *floor) create(ctx context.Context, machine *infrav1.KubevirtMachine) (err error) {
	f.connectTenant.Do(func() { err = f.followNodes(ctx, machine.Namespace) })
	if err != nil {
		return err
	}
	if err := f.Patch(ctx, machine, merge(`{"metadata":{"finalizers":[%q]}}`, infrav1.MachineFinalizer)); err != nil {
		return err
	}
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: machine.Namespace, Name: machine.Name, Labels: labels.Merge(machine.Labels, nil)}}
	if err := json.Unmarshal(machine.Spec.VirtualMachineTemplate.Spec.Raw, &vm.Spec); err != nil {
		return err
	}
	if err := lab.Create(ctx, f, cluster{namespace: vm.Namespace, name: vm.Namespace}.secret(vm.Name+"-userdata", "userdata", []byte(userdata)), vm); err != nil {
		return err
	}
	return f.Patch(ctx, machine, merge(providerIDPatch, machine.Name))
}

func (f *floor) report(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) error {
	machine := &infrav1.KubevirtMachine{ObjectMeta: metav1.ObjectMeta{Namespace: vmi.Namespace, Name: vmi.Name}}
	return f.Status().Patch(ctx, machine, merge(`{"status":{"ready":true,"initialization":{"provisioned":true}}}`))
}

func (f *floor) followNodes(ctx context.Context, cluster string) error {
	secret := &corev1.Secret{}
	if err := f.Get(ctx, client.ObjectKey{Namespace: cluster, Name: cluster + "-kubeconfig"}, secret); err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
	if err != nil {
		return err
	}
	config.QPS = -1
	tenant, err := client.New(config, client.Options{Scheme: scheme.Scheme})
	if err != nil {
		return err
	}
	return follow(ctx, config, &corev1.Node{}, func(node *corev1.Node) {
		f.once("join "+node.Name, func() error { return tenant.Patch(ctx, node.DeepCopy(), merge(providerIDPatch, node.Name)) })
	}, nil)
}
