# The CRDs, the RBAC and the namespace guard, for a manager that you run yourself. The chart adds the Deployment and the webhook.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crd/infrastructure.cluster.x-k8s.io_kubevirtclusters.yaml
  - crd/infrastructure.cluster.x-k8s.io_kubevirtclustertemplates.yaml
  - crd/infrastructure.cluster.x-k8s.io_kubevirtmachines.yaml
  - crd/infrastructure.cluster.x-k8s.io_kubevirtmachinetemplates.yaml
  - crd/infrastructure.cluster.x-k8s.io_storagebridges.yaml
  - crd/infrastructure.cluster.x-k8s.io_volumerelocations.yaml
  - guard/namespace-guard.yaml
  - rbac/local-infra-role.yaml
  - rbac/local-infra.yaml
  - rbac/manager-role.yaml
  - rbac/manager.yaml
