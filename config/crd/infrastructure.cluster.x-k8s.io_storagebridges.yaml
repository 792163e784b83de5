---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: storagebridges.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: StorageBridge
    listKind: StorageBridgeList
    plural: storagebridges
    singular: storagebridge
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.defaultClass
      name: Default
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: StorageBridge gives one tenant cluster the infra cluster's StorageClasses.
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
            description: StorageBridgeSpec is the wanted state of a StorageBridge.
            properties:
              clusterName:
                description: ClusterName names the Cluster, in the same namespace.
                  A Cluster has at most one bridge.
                maxLength: 63
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: clusterName is immutable
                  rule: self == oldSelf
              defaultClass:
                description: |-
                  DefaultClass is the tenant's default, by its tenant or infra name. If it is unset or not propagated, the default is
                  `replicated`, else the infra cluster's default, else the first by name.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              exclude:
                description: Exclude withholds the infra classes that match one of
                  these patterns, even if they are included.
                items:
                  description: ClassPattern is the name of a StorageClass, in which
                    * stands for any text and ? for one character.
                  maxLength: 253
                  pattern: ^[-a-z0-9.*?]+$
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              include:
                description: Include limits propagation to the infra classes that
                  match one of these patterns. It does not overrule a class's reach.
                items:
                  description: ClassPattern is the name of a StorageClass, in which
                    * stands for any text and ? for one character.
                  maxLength: 253
                  pattern: ^[-a-z0-9.*?]+$
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              overrides:
                description: Overrides replace what Berth derives for single classes.
                items:
                  description: ClassOverride replaces what Berth derives for one infra
                    class.
                  properties:
                    bus:
                      description: Bus is where volumes are plugged in. The default
                        is scsi.
                      enum:
                      - scsi
                      - virtio
                      type: string
                    infraClass:
                      description: InfraClass is the class's name in the infra cluster.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    reach:
                      description: Reach is taken on trust. A volume that reaches
                        less far cannot be attached to every worker.
                      enum:
                      - Anywhere
                      - Zonal
                      - NodeLocal
                      - Unknown
                      type: string
                    reclaimPolicy:
                      description: ReclaimPolicy is the tenant class's. The default
                        is the infra class's.
                      enum:
                      - Delete
                      - Retain
                      type: string
                    zones:
                      description: Zones replace the zones of a Zonal class.
                      items:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        type: string
                      maxItems: 100
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                  required:
                  - infraClass
                  type: object
                  x-kubernetes-validations:
                  - message: 'zones need reach: Zonal'
                    rule: '!has(self.zones) || (has(self.reach) && self.reach == ''Zonal'')'
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - infraClass
                x-kubernetes-list-type: map
              removalGracePeriodSeconds:
                description: RemovalGracePeriodSeconds is how long a tenant class
                  outlives its infra class. The default is 600.
                format: int32
                minimum: 0
                type: integer
              rename:
                additionalProperties:
                  description: ClassName is the name of a StorageClass.
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                description: Rename maps infra names to tenant names.
                maxProperties: 100
                type: object
            required:
            - clusterName
            type: object
          status:
            description: StorageBridgeStatus is the observed state of a StorageBridge.
            properties:
              classes:
                description: Classes are the classes that Berth keeps in the tenant,
                  sorted by name.
                items:
                  description: PropagatedClass describes a class of the tenant.
                  properties:
                    alias:
                      description: Alias marks `kubevirt`, the second name of the
                        default.
                      type: boolean
                    blocksMigration:
                      description: |-
                        BlocksMigration is true if a worker cannot be live-migrated while a volume of the class is attached, because the
                        infra volume is not ReadWriteMany.
                      type: boolean
                    bus:
                      description: Bus is a disk bus that supports hot-plug.
                      enum:
                      - scsi
                      - virtio
                      type: string
                    default:
                      description: Default is true if Berth marks the class as the
                        tenant's default.
                      type: boolean
                    expandable:
                      type: boolean
                    fallback:
                      description: Fallback marks a class that was assumed, because
                        the infra cluster's classes could not be found.
                      type: boolean
                    infraClass:
                      description: InfraClass is its name in the infra cluster.
                      type: string
                    name:
                      description: Name is the class's name in the tenant.
                      type: string
                    reach:
                      description: Reach says how far a worker can move and keep a
                        volume of some class.
                      enum:
                      - Anywhere
                      - Zonal
                      - NodeLocal
                      - Unknown
                      type: string
                    reason:
                      description: Reason explains the reach.
                      type: string
                    reclaimPolicy:
                      description: PersistentVolumeReclaimPolicy describes a policy
                        for end-of-life maintenance of persistent volumes.
                      type: string
                    volumeBindingMode:
                      description: VolumeBindingMode indicates how PersistentVolumeClaims
                        should be bound.
                      type: string
                    zones:
                      description: Zones are where a Zonal class can be used.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - blocksMigration
                  - bus
                  - default
                  - expandable
                  - infraClass
                  - name
                  - reach
                  - reason
                  - reclaimPolicy
                  - volumeBindingMode
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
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
              defaultClass:
                description: DefaultClass is the tenant's default class, whether Berth
                  or the tenant chose it.
                type: string
              retiring:
                description: Retiring are the tenant classes that are no longer propagated
                  and cannot be removed yet.
                items:
                  description: RetiringClass is a tenant class on its way out.
                  properties:
                    message:
                      description: Message says what its removal waits for.
                      type: string
                    name:
                      type: string
                  required:
                  - message
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              withheld:
                description: Withheld are the other infra classes, sorted by name.
                items:
                  description: WithheldClass is an infra class that the tenant does
                    not get.
                  properties:
                    infraClass:
                      type: string
                    message:
                      description: Message gives the cause and the remedy.
                      type: string
                    reason:
                      description: Reason is NodeLocal, Unknown, NoZones, Excluded
                        or NameTaken.
                      type: string
                  required:
                  - infraClass
                  - message
                  - reason
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - infraClass
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
