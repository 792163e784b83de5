// Package monitoring runs a real Prometheus with what Berth ships for it. It plays prometheus-operator, for the fields that
// Berth's objects use. A strict decoder refuses any other, so that none is passed over.
package monitoring

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type object[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

// PrometheusRule is prometheus-operator's kind. Its spec is a rule file.
type PrometheusRule object[json.RawMessage]

// ServiceMonitor is prometheus-operator's kind.
type ServiceMonitor object[struct {
	monitor
	Endpoints []Endpoint `json:"endpoints"`
}]

// PodMonitor is prometheus-operator's kind.
type PodMonitor object[struct {
	monitor
	Endpoints []Endpoint `json:"podMetricsEndpoints"`
}]

type monitor struct {
	NamespaceSelector struct {
		Any bool `json:"any"`
	} `json:"namespaceSelector"`
	Selector struct {
		MatchLabels labels.Set `json:"matchLabels"`
	} `json:"selector"`
	SampleLimit int `json:"sampleLimit"`
}

func (m monitor) selects(own string, obj metav1.Object) bool {
	return (m.NamespaceSelector.Any || obj.GetNamespace() == own) && m.Selector.MatchLabels.AsSelector().Matches(labels.Set(obj.GetLabels()))
}

// Endpoint says how to scrape one named port.
type Endpoint struct {
	Port        string `json:"port"`
	Scheme      string `json:"scheme"`
	HonorLabels bool   `json:"honorLabels"`
	TLSConfig   struct {
		InsecureSkipVerify bool `json:"insecureSkipVerify"`
	} `json:"tlsConfig"`
	Authorization *struct {
		Credentials corev1.SecretKeySelector `json:"credentials"`
	} `json:"authorization"`
	Relabelings       []relabeling `json:"relabelings"`
	MetricRelabelings []relabeling `json:"metricRelabelings"`
}

type relabeling struct {
	SourceLabels []string `json:"sourceLabels"`
	TargetLabel  string   `json:"targetLabel"`
	Regex        string   `json:"regex"`
	Action       string   `json:"action"`
}

// Pod is a running Pod. Its ports are not those of its spec, so Prometheus could not discover it.
type Pod struct {
	metav1.ObjectMeta
	// Address is invalid for a port that the Pod does not declare.
	Address func(intstr.IntOrString) netip.AddrPort
}

// Cluster is what the monitors choose from.
type Cluster struct {
	Pods     []Pod
	Services []corev1.Service
	Secrets  []corev1.Secret
}

// Job returns the scrape job of a monitor with one endpoint.
func (m PodMonitor) Job(in Cluster) (Job, error) {
	endpoint := m.Spec.Endpoints[0]
	job, err := endpoint.job(m.ObjectMeta, m.Spec.monitor, in)
	for _, pod := range in.Pods {
		if m.Spec.selects(m.Namespace, &pod) {
			job.add(pod, intstr.FromString(endpoint.Port))
		}
	}
	return job, err
}

// Job returns the scrape job of a monitor with one endpoint.
func (m ServiceMonitor) Job(in Cluster) (Job, error) {
	endpoint := m.Spec.Endpoints[0]
	job, err := endpoint.job(m.ObjectMeta, m.Spec.monitor, in)
	for _, service := range in.Services {
		for _, port := range service.Spec.Ports {
			for _, pod := range in.Pods {
				behind := pod.Namespace == service.Namespace && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
				if m.Spec.selects(m.Namespace, &service) && port.Name == endpoint.Port && behind {
					job.add(pod, port.TargetPort)
				}
			}
		}
	}
	return job, err
}

func (e Endpoint) job(meta metav1.ObjectMeta, m monitor, in Cluster) (Job, error) {
	job := Job{Name: meta.Name, Scheme: e.Scheme, HonorLabels: e.HonorLabels, SampleLimit: m.SampleLimit}
	job.TLS.Insecure = e.TLSConfig.InsecureSkipVerify
	for _, r := range e.Relabelings {
		job.Relabel = append(job.Relabel, relabelConfig(r))
	}
	for _, r := range e.MetricRelabelings {
		job.MetricRelabel = append(job.MetricRelabel, relabelConfig(r))
	}
	if e.Authorization == nil {
		return job, nil
	}
	ref := e.Authorization.Credentials
	for _, secret := range in.Secrets {
		if token := secret.Data[ref.Key]; secret.Namespace == meta.Namespace && secret.Name == ref.Name && len(token) > 0 {
			job.Token = string(token)
			return job, nil
		}
	}
	return job, fmt.Errorf("there is no Secret %s/%s with the key %s", meta.Namespace, ref.Name, ref.Key)
}

var notInLabelName = regexp.MustCompile(`\W`)

// add gives a target the labels of Prometheus' discovery, and the two that the operator copies from those.
func (j *Job) add(pod Pod, port intstr.IntOrString) {
	address := pod.Address(port)
	if !address.IsValid() {
		return
	}
	discovered := map[string]string{"namespace": pod.Namespace, "pod": pod.Name}
	for key, value := range pod.Labels {
		discovered["__meta_kubernetes_pod_label_"+notInLabelName.ReplaceAllString(key, "_")] = value
	}
	j.Targets = append(j.Targets, target{Addresses: []string{address.String()}, Labels: discovered})
}
