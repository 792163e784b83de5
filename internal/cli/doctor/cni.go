package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// addressFate is what becomes of a bridged guest's address when its VM migrates.
type addressFate int

const (
	fateUnknown addressFate = iota
	addressKept
	addressLost
)

// podNetwork is a verdict on an infra cluster's CNI, with what it rests on.
type podNetwork struct {
	fate   addressFate
	ground string
}

// traces are what CNIs leave where an infra credential can see it. Their own objects and pods are out of its reach.
type traces struct {
	apiGroups sets.Set[string]
	// hostAnnotations holds keys, and is empty if the credential may not read hosts.
	hostAnnotations sets.Set[string]
}

// calicoTunnels are on the hosts that Calico has given the address of an overlay or of WireGuard.
var calicoTunnels = []string{
	"projectcalico.org/IPv4IPIPTunnelAddr", "projectcalico.org/IPv4VXLANTunnelAddr", "projectcalico.org/IPv6VXLANTunnelAddr",
	"projectcalico.org/IPv4WireguardInterfaceAddr", "projectcalico.org/IPv6WireguardInterfaceAddr",
}

func readTraces(ctx context.Context, infra *infracluster.Access) (traces, error) {
	found := traces{sets.New[string](), sets.New[string]()}
	config, _ := infra.Config()
	config.Timeout = site.ReadTimeout
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return found, err
	}
	groups, err := server.ServerGroups()
	if err != nil {
		return found, err
	}
	for _, group := range groups.Groups {
		found.apiGroups.Insert(group.Name)
	}

	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return found, err
	}
	// A CNI marks every host, so one page will do.
	hosts, err := objects.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, metav1.ListOptions{Limit: 50})
	if apierrors.IsForbidden(err) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	for _, host := range hosts.Items {
		for key := range host.Annotations {
			found.hostAnnotations.Insert(key)
		}
	}
	return found, nil
}

func (t traces) hasMultus() bool { return t.apiGroups.Has("k8s.cni.cncf.io") }

func (t traces) podNetwork() podNetwork {
	var found []podNetwork
	if t.apiGroups.Has("kubeovn.io") {
		found = append(found, podNetwork{addressKept, "Kube-OVN"})
	}
	if t.apiGroups.Has("k8s.ovn.org") {
		found = append(found, podNetwork{addressKept, "OVN-Kubernetes"})
	}
	if t.apiGroups.Has("cilium.io") {
		found = append(found, podNetwork{addressLost, "Cilium"})
	}
	switch calico := t.apiGroups.HasAny("crd.projectcalico.org", "projectcalico.org"); {
	case t.hostAnnotations.Has("flannel.alpha.coreos.com/backend-type"):
		// Calico beside it, as in Canal, only enforces policies.
		found = append(found, podNetwork{addressLost, "Flannel"})
	case calico && t.hostAnnotations.HasAny(calicoTunnels...):
		found = append(found, podNetwork{addressLost, "Calico with an overlay or WireGuard"})
	case calico:
		found = append(found, podNetwork{fateUnknown, "Calico, which does so from v3.32 with BGP, no overlay, no WireGuard and natOutgoing off"})
	}
	if len(found) == 0 {
		return podNetwork{fateUnknown, "no CNI that doctor knows"}
	}

	var names []string
	for _, cni := range found {
		names = append(names, cni.ground)
	}
	if slices.ContainsFunc(found, func(cni podNetwork) bool { return cni.fate != found[0].fate }) {
		return podNetwork{fateUnknown, fmt.Sprintf("%s, and any of them may serve the pod network", strings.Join(names, " and "))}
	}
	return podNetwork{found[0].fate, strings.Join(names, " and ")}
}
