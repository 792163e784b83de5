---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: kubevirtmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KubevirtMachine
    listKind: KubevirtMachineList
    plural: kubevirtmachines
    singular: kubevirtmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.cluster\.x-k8s\.io/cluster-name
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.failureDomain
      name: Zone
      type: string
    - jsonPath: .status.host
      name: Host
      type: string
    - jsonPath: .status.conditions[?(@.type=="VMLiveMigratable")].status
      name: Migratable
      type: string
    - jsonPath: .status.conditions[?(@.type=="Evacuated")].reason
      name: Evacuation
      priority: 1
      type: string
    - jsonPath: .status.addresses[?(@.type=="InternalIP")].address
      name: Address
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: KubevirtMachine is one KubeVirt VM that serves as a Node of a
          tenant cluster.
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
            description: KubevirtMachineSpec is the wanted state of a KubevirtMachine.
              The VM is made from it once; a later edit shows in the condition VMUpToDate.
            properties:
              cloudInit:
                description: CloudInit is ConfigDrive (the default) or NoCloud. A
                  cloud-init volume in the VM template decides by itself.
                enum:
                - ConfigDrive
                - NoCloud
                type: string
              evacuation:
                description: Evacuation overrides the KubevirtCluster's policy, field
                  by field.
                properties:
                  drainTimeoutSeconds:
                    description: DrainTimeoutSeconds is how long the tenant's Pods
                      may delay a restart. The default is 600, and 0 sets no limit.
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
                    description: MaxUnavailable is how many of the cluster's workers
                      may be restarted or replaced at a time. The default is 1.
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
                description: Network says which interfaces give the machine's addresses,
                  and which get static ones.
                properties:
                  external:
                    description: External lists the interfaces whose addresses are
                      reported as ExternalIP.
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
                    description: Static gives interfaces addresses from Cluster API's
                      IPAM pools. The other interfaces use DHCP.
                    items:
                      description: StaticInterface is an interface with addresses
                        from IPAM pools.
                      properties:
                        interface:
                          description: Interface must be on a secondary network, as
                            the infra cluster assigns the pod network's addresses.
                          minLength: 1
                          type: string
                        nameservers:
                          description: Nameservers are the IP addresses of DNS servers.
                          items:
                            type: string
                          maxItems: 8
                          type: array
                          x-kubernetes-list-type: atomic
                        pools:
                          description: Pools each give one address. For dual stack,
                            list one of each family.
                          items:
                            description: IPPoolReference is a reference to an IPPool.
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
                description: Placement tunes the scheduling rules that Berth adds
                  to the VM.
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
                description: ProviderID is kubevirt://<name>. Berth sets it once the
                  VM exists, and never makes the VM again afterwards.
                maxLength: 512
                type: string
              virtualMachineBootstrapCheck:
                description: BootstrapCheck is accepted for CAPK's manifests. Bootstrap
                  is always judged by the Node joining.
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
                    description: InfraMetadata is the metadata of an object that Berth
                      makes in the infra cluster.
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
                        description: Namespace overrides the namespace that the infra
                          credential names.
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
          status:
            description: KubevirtMachineStatus is the observed state of a KubevirtMachine.
            properties:
              addresses:
                description: Addresses are the VM's name and IP addresses, without
                  link-local ones.
                items:
                  description: MachineAddress contains information for the node's
                    address.
                  properties:
                    address:
                      description: address is the machine address.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: type is the machine address type, one of Hostname,
                        ExternalIP, InternalIP, ExternalDNS or InternalDNS.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
                x-kubernetes-list-type: atomic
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
              failureDomain:
                description: FailureDomain is the VM's zone, where that is certain.
                maxLength: 256
                type: string
              failureMessage:
                description: FailureMessage is kept for objects that CAPK stored.
                  Berth reports failures in conditions.
                type: string
              failureReason:
                description: FailureReason is kept for objects that CAPK stored. Berth
                  reports failures in conditions.
                type: string
              host:
                description: Host is the Node of the infra cluster that runs the VM.
                type: string
              initialization:
                description: Initialization tells Cluster API that the first provisioning
                  is done.
                properties:
                  provisioned:
                    description: Provisioned never returns to false once it is true.
                    type: boolean
                type: object
              lastMigration:
                description: LastMigration is the VM's latest live migration, whoever
                  started it.
                properties:
                  endTime:
                    format: date-time
                    type: string
                  message:
                    description: Message is KubeVirt's reason for a failure.
                    type: string
                  phase:
                    description: MigrationPhase is how far a migration has come.
                    enum:
                    - Running
                    - Succeeded
                    - Failed
                    type: string
                  sourceHost:
                    type: string
                  startTime:
                    format: date-time
                    type: string
                  targetHost:
                    type: string
                required:
                - phase
                type: object
              loadBalancerConfigured:
                description: LoadBalancerConfigured is kept for objects that CAPK
                  stored. Berth does not set it.
                type: boolean
              nodeupdated:
                description: NodeUpdated is true once the tenant Node has its provider
                  ID and labels.
                type: boolean
              ready:
                default: false
                description: Ready is true while the VM runs.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
