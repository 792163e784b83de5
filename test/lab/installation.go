package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

const certManagerCRDs testenv.CRDs = "test/lab/crds/cert-manager"

// Site is a second management cluster, in which the user's own tools install Berth. It has no KubeVirt, CDI or Node.
type Site struct {
	*controlplane.APIServer

	lab     *Lab
	release *Release
	stops   []func()
}

// StartSite starts a cluster, runs `clusterctl init` there for Cluster API's own providers, and starts their managers.
func (l *Lab) StartSite(ctx context.Context, name string, release *Release) (*Site, error) {
	server, err := l.Etcd.StartAPIServer(ctx, controlplane.Options{Name: name})
	if err != nil {
		return nil, err
	}
	s := &Site{APIServer: server, lab: l, release: release}
	if err := server.InstallCRDs(certManagerCRDs); err != nil {
		return nil, err
	}
	if _, err := release.Clusterctl(ctx, server, nil, "init"); err != nil {
		return nil, err
	}
	var group errgroup.Group
	s.stops = make([]func(), len(release.providers))
	for i, p := range release.providers {
		group.Go(func() error {
			manager, err := l.install(ctx, server, p)
			if err != nil {
				return err
			}
			s.stops[i] = func() { manager.Kill() }
			return manager.Start(ctx)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	controllers, err := server.StartControllerManager(ctx)
	if err != nil {
		return nil, err
	}
	s.stops = append(s.stops, controllers.Kill, server.Kill)
	return s, nil
}

// Stop ends the cluster and Cluster API's managers.
func (s *Site) Stop() {
	for _, stop := range s.stops {
		stop()
	}
}

// RunDriver runs a StorageBridge's Deployment, and does not wait.
func (s *Site) RunDriver(ctx context.Context, deployment appsv1.Deployment) (*podrunner.Pod, error) {
	return DriverRunner(s.lab.Supervisor, s.APIServer).Start(ctx, deployment.Namespace, deployment.Name, deployment.Spec.Template)
}

// Installed is the manager of an installed Berth, running as its Deployment says.
type Installed struct {
	*podrunner.Pod
	listeners []net.Listener
}

// RunBerth does for the installed Berth what cert-manager, a kubelet and kube-proxy would, and waits until it is ready.
func (s *Site) RunBerth(ctx context.Context, namespace string) (*Installed, error) {
	if err := s.issueCertificate(ctx, namespace); err != nil {
		return nil, err
	}
	deployment := &appsv1.Deployment{}
	if err := s.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "berth-manager"}, deployment); err != nil {
		return nil, err
	}
	runner := podrunner.Runner{Supervisor: s.lab.Supervisor, Server: s.APIServer, Programs: map[string]string{releaseRepository: s.release.Binary}}
	pod, err := runner.Start(ctx, namespace, deployment.Name, deployment.Spec.Template)
	if err != nil {
		return nil, err
	}
	installed := &Installed{Pod: pod}
	if err := pod.AwaitReady(ctx); err != nil {
		return nil, err
	}
	if err := pod.Containers["manager"].ConfineToLoopback(); err != nil {
		s.lab.options.Warn(fmt.Errorf("other machines can reach the webhook port of %s: %w", pod.Name, err))
	}
	return installed, installed.serve(ctx, s.Client, deployment.Spec.Template.Labels)
}

// issueCertificate issues the Certificate that Berth's webhook configuration asks to trust, if it asks for one.
func (s *Site) issueCertificate(ctx context.Context, namespace string) error {
	configuration, err := find[admissionv1.ValidatingWebhookConfiguration](ctx, s.Client, "", "berth")
	if err != nil || configuration == nil {
		return err
	}
	name, asked := strings.CutPrefix(configuration.Annotations["cert-manager.io/inject-ca-from"], namespace+"/")
	if !asked {
		return nil
	}
	certificate := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "cert-manager.io/v1", "kind": "Certificate"}}
	if err := s.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, certificate); err != nil {
		return err
	}
	hosts, _, _ := unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames")
	secret, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
	issuer, err := controlplane.NewAuthority(name)
	if err != nil {
		return err
	}
	pair, err := issuer.Serving(hosts...)
	if err != nil {
		return err
	}
	for i := range configuration.Webhooks {
		configuration.Webhooks[i].ClientConfig.CABundle = issuer.Cert
	}
	return errors.Join(s.Client.Update(ctx, configuration), client.IgnoreAlreadyExists(s.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: secret},
		Data:       map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key},
	})))
}

// serve listens at the cluster IP, which is on loopback, of each Service that selects the Pod.
func (i *Installed) serve(ctx context.Context, c client.Reader, podLabels labels.Set) error {
	services := &corev1.ServiceList{}
	if err := c.List(ctx, services, client.InNamespace(i.Namespace)); err != nil {
		return err
	}
	for _, service := range services.Items {
		if !labels.SelectorFromSet(service.Spec.Selector).Matches(podLabels) {
			continue
		}
		for _, port := range service.Spec.Ports {
			listener, err := net.Listen("tcp", net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(port.Port)))
			if err != nil {
				return err
			}
			i.listeners = append(i.listeners, listener)
			go forward(listener, i.Address(port.TargetPort))
		}
	}
	return nil
}

func forward(listener net.Listener, to netip.AddrPort) {
	pipe := func(a, b net.Conn) {
		_, _ = io.Copy(a, b) // However one side ends, the other must too.
		a.Close()
	}
	for {
		caller, err := listener.Accept()
		if err != nil {
			return
		}
		pod, err := net.Dial("tcp", to.String())
		if err != nil {
			caller.Close()
			continue
		}
		go pipe(caller, pod)
		go pipe(pod, caller)
	}
}

// Stop ends the manager and its Services.
func (i *Installed) Stop() {
	for _, listener := range i.listeners {
		listener.Close()
	}
	i.Pod.Stop()
}
