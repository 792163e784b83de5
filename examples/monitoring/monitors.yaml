# The manager shows its metrics only for a token. This one is good for nothing else, so Prometheus need not send its own
# to a server whose self-signed certificate it cannot check.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-scraper
  namespace: berth-system
---
apiVersion: v1
kind: Secret
metadata:
  name: berth-scraper
  namespace: berth-system
  annotations:
    kubernetes.io/service-account.name: berth-scraper
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-scraper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: berth-scraper, namespace: berth-system}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth-manager
  namespace: berth-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
  endpoints:
    - port: metrics
      scheme: https
      tlsConfig:
        insecureSkipVerify: true
      authorization:
        credentials: {name: berth-scraper, key: token}
      # The label namespace must stay the cluster's, and not become the manager's.
      honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: berth-csi-controller
  namespace: berth-system
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-csi-controller
  # These Pods are in the teams' namespaces, and a team can choose their image. So they may neither flood Prometheus, nor speak
  # for the manager or another namespace. The limit has room for every code of every call.
  sampleLimit: 5000
  podMetricsEndpoints:
    - port: http
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_berth_cluster_x_k8s_io_bridge]
          targetLabel: cluster
      metricRelabelings:
        - sourceLabels: [__name__]
          regex: (berth_csi|go|process)_.*
          action: keep
