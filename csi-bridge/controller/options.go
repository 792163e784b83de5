// Package controller is the CSI controller service of one tenant cluster. It runs outside the tenant, and takes every
// request for hostile.
package controller

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// LeaseName names the Lease, in the tenant, that the acting copy of the controller holds. A copy without it answers
// Probe with "not ready", and the sidecars start no work before Probe succeeds. So they need no election of their own.
const LeaseName = "berth-csi-controller"

// The paths at Options.HTTPAddress. A copy that waits for the lease is ready, or a rolling update could not finish.
const (
	HealthPath  = "/healthz"
	ReadyPath   = "/readyz"
	MetricsPath = "/metrics"
)

// Options are the flags of `berth csi controller`, which describes them.
type Options struct {
	Endpoint    string
	HTTPAddress string
	ConfigFile  string

	ClusterID        string
	ClusterName      string
	ClusterNamespace string

	InfraKubeconfig string
	InfraNamespace  string
	LegacyLabels    map[string]string
	VolumePrefix    string

	TenantKubeconfig string
	LeaseNamespace   string
	LeaseHolder      string
}

type textFlag struct {
	value                 *string
	name, fallback, usage string
}

const legacyLabelsFlag = "infra-cluster-labels"

func (o *Options) textFlags() []textFlag {
	return []textFlag{
		{&o.Endpoint, "endpoint", "unix:///csi/csi.sock", "socket to serve CSI on"},
		{&o.HTTPAddress, "http-address", "", "address to serve /healthz, /readyz and /metrics on (default none)"},
		{&o.ConfigFile, "config", "", "file with the class policy, followed without a restart (required)"},
		{&o.ClusterID, "cluster-id", "", "ID of the tenant's Cluster (required)"},
		{&o.ClusterName, "cluster-name", "", "name of the tenant's Cluster (required)"},
		{&o.ClusterNamespace, "cluster-namespace", "", "namespace of the tenant's Cluster (required)"},
		{&o.InfraKubeconfig, "infra-cluster-kubeconfig", "", "kubeconfig of the infra cluster, followed when it changes (default the pod's service account)"},
		{&o.InfraNamespace, "infra-cluster-namespace", "", "namespace of the tenant's VMs and volumes (required)"},
		{&o.VolumePrefix, "volume-prefix", "pvc", "prefix of the volumes' names"},
		{&o.TenantKubeconfig, "tenant-cluster-kubeconfig", "", "kubeconfig of the tenant cluster, followed when it changes (required)"},
		{&o.LeaseNamespace, "lease-namespace", "kube-system", "namespace of the lease in the tenant"},
		{&o.LeaseHolder, "lease-holder", "", "name under which to hold the lease, unique to the pod, so that a restarted container need not wait for it (default a random one)"},
	}
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	for _, f := range o.textFlags() {
		flags.StringVar(f.value, f.name, f.fallback, f.usage)
	}
	flags.StringToStringVar(&o.LegacyLabels, legacyLabelsFlag, nil, "labels of the kubevirt-csi install to take over from, as k=v,k=v")
}

// Validate names the first required flag that is missing.
func (o Options) Validate() error {
	for _, f := range o.textFlags() {
		if *f.value == "" && strings.HasSuffix(f.usage, "(required)") {
			return fmt.Errorf("--%s is required", f.name)
		}
	}
	return nil
}

// Args returns the flags that give these options. An empty option keeps its default.
func (o Options) Args() []string {
	var args []string
	for _, f := range o.textFlags() {
		if *f.value != "" {
			args = append(args, "--"+f.name+"="+*f.value)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(o.LegacyLabels)) {
		args = append(args, "--"+legacyLabelsFlag+"="+key+"="+o.LegacyLabels[key])
	}
	return args
}
