# The least that Cluster API accepts as a control plane. The lab writes its status, so there is no status subresource.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostedcontrolplanes.controlplane.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
spec:
  group: controlplane.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: HostedControlPlane
    plural: hostedcontrolplanes
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
