---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: volumerelocations.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: VolumeRelocation
    listKind: VolumeRelocationList
    plural: volumerelocations
    singular: volumerelocation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.sourceCluster
      name: Source
      type: string
    - jsonPath: .spec.targetCluster
      name: Target
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.progress
      name: Moved
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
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
        description: |-
          VolumeRelocation moves claims from one tenant cluster to another that shares its infra namespace. No data is copied.
          It acts once: on the volumes that it first finds, and never again after they have moved.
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
            description: VolumeRelocationSpec says what is to move where.
            properties:
              claimMetadata:
                description: ClaimMetadata says which labels and annotations the restored
                  claims get.
                properties:
                  drop:
                    description: Drop adds to the keys that are never carried. It
                      outranks Keep.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: set
                  keep:
                    description: Keep adds annotations to those that Minimal carries.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: set
                  ownership:
                    description: Ownership adds to the keys that a renamed claim loses.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: set
                  policy:
                    description: Policy is All by default.
                    enum:
                    - All
                    - Minimal
                    type: string
                type: object
              claims:
                description: Claims name claims of the source.
                items:
                  description: ClaimReference names a PersistentVolumeClaim of a tenant.
                  properties:
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    namespace:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                maxItems: 200
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - namespace
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: claims is immutable
                  rule: self == oldSelf
              mode:
                default: Relocate
                description: Mode can be changed while the request waits.
                enum:
                - Relocate
                - Failover
                type: string
              selector:
                description: Selector picks claims of one namespace of the source.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                  namespace:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - namespace
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: selector is immutable
                  rule: self == oldSelf
              sourceCluster:
                description: |-
                  SourceCluster names the Cluster that has the volumes, or had them until it was deleted. It may be left out if all
                  are named in Volumes and their clusters are gone.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: sourceCluster is immutable
                  rule: self == oldSelf
              targetCluster:
                description: TargetCluster names the Cluster that gets the claims.
                  It needs a StorageBridge.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: targetCluster is immutable
                  rule: self == oldSelf
              volumes:
                description: Volumes name infra volumes, as `berth volumes` lists
                  them.
                items:
                  description: VolumeReference names a volume in the infra namespace.
                  properties:
                    claim:
                      description: |-
                        Claim is the claim to make in the target. The default is the one that the volume last had. Under another name, a
                        claim loses the marks that tie it to its application.
                      properties:
                        name:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        namespace:
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 200
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: volumes is immutable
                  rule: self == oldSelf
            required:
            - targetCluster
            type: object
            x-kubernetes-validations:
            - message: name what is to move in claims, selector or volumes
              rule: has(self.claims) || has(self.selector) || has(self.volumes)
            - message: claims and selector need a sourceCluster
              rule: has(self.sourceCluster) || !(has(self.claims) || has(self.selector))
            - message: sourceCluster and targetCluster must differ; for the volumes
                of a deleted cluster of the same name, leave out sourceCluster
              rule: '!has(self.sourceCluster) || self.sourceCluster != self.targetCluster'
            - message: sourceCluster, claims, selector and volumes are immutable
              rule: has(self.sourceCluster) == has(oldSelf.sourceCluster) && has(self.claims)
                == has(oldSelf.claims) && has(self.selector) == has(oldSelf.selector)
                && has(self.volumes) == has(oldSelf.volumes)
          status:
            description: VolumeRelocationStatus is the observed state of a VolumeRelocation.
              Nothing is decided from it.
            properties:
              claims:
                description: Claims are the claims that the request found, sorted
                  by volume.
                items:
                  description: RelocatedClaim reports on one claim.
                  properties:
                    message:
                      type: string
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    namespace:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    phase:
                      description: RelocationPhase says how far a claim has come.
                      enum:
                      - Pending
                      - Detaching
                      - Restoring
                      - Moved
                      - Failed
                      type: string
                    reason:
                      description: Reason and Message say what the claim waits for,
                        or why it has failed.
                      type: string
                    volume:
                      description: Volume is the infra volume.
                      type: string
                  required:
                  - name
                  - namespace
                  - phase
                  - volume
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - volume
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
              progress:
                description: Progress counts the claims that have moved, as in 2/3.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
