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
  - additionalPrinterColumns:
    - jsonPath: .status.capacity.cpu
      name: CPU
      type: string
    - jsonPath: .status.capacity.memory
      name: Memory
      type: string
    - jsonPath: .status.nodeInfo.architecture
      name: Arch
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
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
                      The VM is made from it once; a later edit shows in the condition
                      VMUpToDate.
                    properties:
                      cloudInit:
                        description: CloudInit is ConfigDrive (the default) or NoCloud.
                          A cloud-init volume in the VM template decides by itself.
                        enum:
                        - ConfigDrive
                        - NoCloud
                        type: string
                      evacuation:
                        description: Evacuation overrides the KubevirtCluster's policy,
                          field by field.
                        properties:
                          drainTimeoutSeconds:
                            description: DrainTimeoutSeconds is how long the tenant's
                              Pods may delay a restart. The default is 600, and 0
                              sets no limit.
                            format: int32
                            minimum: 0
                            type: integer
                          liveMigration:
                            description: |-
                              LiveMigration is Preferred (the default) to migrate where that works and else restart or replace the machine,
                              Required to keep the host's drain waiting until a migration succeeds, or Never.
                            enum:
                            - Preferred
                            - Required
                            - Never
                            type: string
                          maxUnavailable:
                            description: MaxUnavailable is how many of the cluster's
                              workers may be restarted or replaced at a time. The
                              default is 1.
                            format: int32
                            minimum: 1
                            type: integer
                          migrationTimeoutSeconds:
                            description: |-
                              MigrationTimeoutSeconds is how long one migration may take once it has left KubeVirt's queue. The default is 900, and
                              150 more for each GiB of the VM's memory.
                            format: int32
                            minimum: 1
                            type: integer
                          queueTimeoutSeconds:
                            description: |-
                              QueueTimeoutSeconds is how long a migration may stay in KubeVirt's queue while no other of its namespace makes progress.
                              The default is 3600, and 0 sets no limit.
                            format: int32
                            minimum: 0
                            type: integer
                          stableAddresses:
                            description: |-
                              StableAddresses declares that a VM keeps its IP addresses over a restart. Without it a control plane machine is
                              replaced rather than restarted, because etcd does not survive a new address.
                            type: boolean
                        type: object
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
                      network:
                        description: Network says which interfaces give the machine's
                          addresses, and which get static ones.
                        properties:
                          external:
                            description: External lists the interfaces whose addresses
                              are reported as ExternalIP.
                            items:
                              type: string
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          internal:
                            description: |-
                              Internal lists the interfaces whose addresses are reported as InternalIP. When neither this nor External is set,
                              every address is reported as both.
                            items:
                              type: string
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          static:
                            description: Static gives interfaces addresses from Cluster
                              API's IPAM pools. The other interfaces use DHCP.
                            items:
                              description: StaticInterface is an interface with addresses
                                from IPAM pools.
                              properties:
                                interface:
                                  description: Interface must be on a secondary network,
                                    as the infra cluster assigns the pod network's
                                    addresses.
                                  minLength: 1
                                  type: string
                                nameservers:
                                  description: Nameservers are the IP addresses of
                                    DNS servers.
                                  items:
                                    type: string
                                  maxItems: 8
                                  type: array
                                  x-kubernetes-list-type: atomic
                                pools:
                                  description: Pools each give one address. For dual
                                    stack, list one of each family.
                                  items:
                                    description: IPPoolReference is a reference to
                                      an IPPool.
                                    properties:
                                      apiGroup:
                                        description: |-
                                          apiGroup of the IPPool.
                                          apiGroup must be fully qualified domain name.
                                        maxLength: 253
                                        minLength: 1
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                      kind:
                                        description: |-
                                          kind of the IPPool.
                                          kind must consist of alphanumeric characters or '-', start with an alphabetic character, and end with an alphanumeric character.
                                        maxLength: 63
                                        minLength: 1
                                        pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                                        type: string
                                      name:
                                        description: |-
                                          name of the IPPool.
                                          name must consist of lower case alphanumeric characters, '-' or '.', and must start and end with an alphanumeric character.
                                        maxLength: 253
                                        minLength: 1
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                    required:
                                    - apiGroup
                                    - kind
                                    - name
                                    type: object
                                  maxItems: 8
                                  minItems: 1
                                  type: array
                                  x-kubernetes-list-type: atomic
                              required:
                              - interface
                              - pools
                              type: object
                            maxItems: 32
                            type: array
                            x-kubernetes-list-map-keys:
                            - interface
                            x-kubernetes-list-type: map
                        type: object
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
                          hostSpread:
                            description: |-
                              HostSpread is Preferred (the default) to have the machines of one deployment or control plane prefer different
                              hosts, or None. A VM template with pod affinity, anti-affinity or spread constraints of its own gets none.
                            enum:
                            - Preferred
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
                              validates them. No VM is made with a key that KubeVirt does not know.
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
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodeInfo:
                description: NodeInfo is the platform of a machine's Node.
                properties:
                  architecture:
                    description: Architecture is unset when neither the template nor
                      the hosts tell.
                    enum:
                    - amd64
                    - arm64
                    - s390x
                    - ppc64le
                    type: string
                  operatingSystem:
                    description: OperatingSystem is linux or windows.
                    type: string
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
