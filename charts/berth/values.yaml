# Runs the manager, and by default each tenant's CSI driver. Empty means the image of the chart's release.
image: ""
# For the manager alone, as a list of {name: ...}. A StorageBridge names its own.
imagePullSecrets: []

# Serve only clusters that have an infra credential, with no permission for KubeVirt, CDI or StorageClasses here.
remoteOnly: false
# Install only Berth's own kinds and their controllers, and leave clusters and machines to an unchanged CAPK.
besideCAPK: false
# Leave the CRDs to something else. The chart never deletes them, as that would delete every cluster.
skipCRDs: false
# Have cert-manager issue the webhook's certificate. Otherwise the chart makes one, and keeps it across upgrades.
certManager: false

# The only namespaces whose infra credentials can be shared with others, by their annotation shared-with. Empty means any.
credentialNamespaces: []
# Let objects without an infra credential put VMs in other namespaces than their own.
allowAnyLocalNamespace: false
# More flags for berth manager.
extraArgs: []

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
