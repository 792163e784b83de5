---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: kubevirtmachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KubevirtMachineTemplate
    listKind: KubevirtMachineTemplateList
    plural: kubevirtmachinetemplates
    singular: kubevirtmachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: KubevirtMachineTemplate is what control planes and MachineDeployments
          make KubevirtMachines from.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: KubevirtMachineTemplateSpec is the spec of a KubevirtMachineTemplate.
            properties:
              template:
                description: KubevirtMachineTemplateResource describes the KubevirtMachines
                  that are made from a template.
                properties:
                  metadata:
                    description: |-
                      ObjectMeta is metadata that all persisted resources must have, which includes all objects
                      users must create. This is a copy of customizable fields from metav1.ObjectMeta.

                      ObjectMeta is embedded in `Machine.Spec`, `MachineDeployment.Template` and `MachineSet.Template`,
                      which are not top-level Kubernetes objects. Given that metav1.ObjectMeta has lots of special cases
                      and read-only fields which end up in the generated CRD validation, having it as a subset simplifies
                      the API and some issues that can impact user experience.

                      During the [upgrade to controller-tools@v2](https://github.com/kubernetes-sigs/cluster-api/pull/1054)
                      for v1alpha2, we noticed a failure would occur running Cluster API test suite against the new CRDs,
                      specifically `spec.metadata.creationTimestamp in body must be of type string: "null"`.
                      The investigation showed that `controller-tools@v2` behaves differently than its previous version
                      when handling types from [metav1](k8s.io/apimachinery/pkg/apis/meta/v1) package.

                      In more details, we found that embedded (non-top level) types that embedded `metav1.ObjectMeta`
                      had validation properties, including for `creationTimestamp` (metav1.Time).
                      The `metav1.Time` type specifies a custom json marshaller that, when IsZero() is true, returns `null`
                      which breaks validation because the field isn't marked as nullable.

                      In future versions, controller-tools@v2 might allow overriding the type and validation for embedded
                      types. When that happens, this hack should be revisited.
                    minProperties: 1
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: |-
                          annotations is an unstructured key value map stored with a resource that may be
                          set by external tools to store and retrieve arbitrary metadata. They are not
                          queryable and should be preserved when modifying objects.
                          More info: http://kubernetes.io/docs/user-guide/annotations
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: |-
                          labels is a map of string keys and values that can be used to organize and categorize
                          (scope and select) objects. May match selectors of replication controllers
                          and services.
                          More info: http://kubernetes.io/docs/user-guide/labels
                        type: object
                    type: object
                  spec:
                    description: KubevirtMachineSpec is the wanted state of a KubevirtMachine.
                      The VM is made from it once; later edits do not reach it.
                    properties:
                      infraClusterSecretRef:
                        description: |-
                          InfraClusterSecretRef names the infra credential. It is copied from the KubevirtCluster when unset, so that the
                          machine can be deleted after its cluster.
                        properties:
                          apiVersion:
                            description: API version of the referent.
                            type: string
                          fieldPath:
                            description: |-
                              If referring to a piece of an object instead of an entire object, this string
                              should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2].
                              For example, if the object reference is to a container within a pod, this would take on a value like:
                              "spec.containers{name}" (where "name" refers to the name of the container that triggered
                              the event) or if no container name is specified "spec.containers[2]" (container with
                              index 2 in this pod). This syntax is chosen only to have some well-defined way of
                              referencing a part of an object.
                            type: string
                          kind:
                            description: |-
                              Kind of the referent.
                              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
                            type: string
                          name:
                            description: |-
                              Name of the referent.
                              More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                            type: string
                          namespace:
                            description: |-
                              Namespace of the referent.
                              More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/
                            type: string
                          resourceVersion:
                            description: |-
                              Specific resourceVersion to which this reference is made, if any.
                              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency
                            type: string
                          uid:
                            description: |-
                              UID of the referent.
                              More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      placement:
                        description: Placement tunes the scheduling rules that Berth
                          adds to the VM.
                        properties:
                          diskAffinity:
                            description: |-
                              DiskAffinity is Required (the default) to give the VM node affinity for the region and zones of its disks, or None
                              to leave that to the volume binder. A Machine's failure domain is enforced either way.
                            enum:
                            - Required
                            - None
                            type: string
                        type: object
                      providerID:
                        description: ProviderID is kubevirt://<name>. Berth sets it
                          once the VM exists, and never makes the VM again afterwards.
                        maxLength: 512
                        type: string
                      virtualMachineBootstrapCheck:
                        description: BootstrapCheck is accepted for CAPK's manifests.
                          Bootstrap is always judged by the Node joining.
                        properties:
                          checkStrategy:
                            default: ssh
                            enum:
                            - none
                            - ssh
                            type: string
                        type: object
                      virtualMachineTemplate:
                        description: VirtualMachineTemplate describes the VM.
                        properties:
                          metadata:
                            description: InfraMetadata is the metadata of an object
                              that Berth makes in the infra cluster.
                            nullable: true
                            properties:
                              annotations:
                                additionalProperties:
                                  type: string
                                description: Annotations are added to the object.
                                type: object
                              labels:
                                additionalProperties:
                                  type: string
                                description: Labels are added to the object.
                                type: object
                              namespace:
                                description: Namespace overrides the namespace that
                                  the infra credential names.
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          spec:
                            description: |-
                              Spec is a KubeVirt VirtualMachineSpec. It has no schema here, so that fields newer than Berth reach KubeVirt, which
                              validates them.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                    type: object
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: KubevirtMachineTemplateStatus describes a machine of this
              template to cluster-autoscaler.
            properties:
              capacity:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Capacity is what one machine offers.
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
