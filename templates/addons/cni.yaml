# Applies the manifests in the ConfigMap cni to each Cluster of this namespace that has the label, and again when they change.
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: cni
spec:
  strategy: Reconcile
  clusterSelector:
    matchLabels:
      berth.cluster.x-k8s.io/cni: "true"
  resources:
    - {kind: ConfigMap, name: cni}
