# Runs the manager, and by default each tenant's CSI driver. Empty means the image of the chart's release.
image: ""
# For the manager alone, as a list of {name: ...}. A StorageBridge names its own.
imagePullSecrets: []

# Serve only clusters that have an infra credential, with no permission for KubeVirt, CDI or StorageClasses here.
remoteOnly: false
# Install only Berth's own kinds and their controllers, and leave clusters and machines to an unchanged CAPK.
besideCAPK: false
# Keep the CRDs out of the release, as Helm refuses those that exist already. The chart never deletes them, as that would delete every cluster.
skipCRDs: false
# With skipCRDs, have a Job update the CRDs before each upgrade. It passes over those that a tool such as Flux manages.
updateCRDs: true
# Have cert-manager issue the webhook's certificate. Otherwise the chart makes one, and keeps it across upgrades.
certManager: false

# The only namespaces whose infra credentials can be shared with others, by their annotation shared-with. Empty means any.
credentialNamespaces: []
# Let objects without an infra credential put VMs in other namespaces than their own.
allowAnyLocalNamespace: false
# More flags for berth manager.
extraArgs: []

monitoring:
  # Have prometheus-operator scrape the manager and every tenant's CSI controller. This and alerts need its CRDs.
  monitors: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three, to match the selectors of Prometheus and Grafana, such as {release: kube-prometheus-stack}.
  labels: {}

replicas: 1
resources:
  requests:
    cpu: 50m
    memory: 128Mi
priorityClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
# The chart adds a rule against virtual nodes to each required term.
affinity: {}

# For make release: render clusterctl's components file, with its variables.
clusterctl: false
