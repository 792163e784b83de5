# Needed only where the management cluster is also an infra cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-local-infra
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-local-infra
subjects:
  - kind: ServiceAccount
    name: berth-manager
    namespace: berth-system
