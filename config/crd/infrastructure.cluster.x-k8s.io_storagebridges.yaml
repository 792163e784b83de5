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
    - jsonPath: .status.conditions[?(@.type=="DriverUpToDate")].reason
      name: Driver
      type: string
    - jsonPath: .status.driver.image
      name: Image
      priority: 1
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
        description: StorageBridge gives one tenant cluster the infra cluster's StorageClasses,
          and runs the CSI driver that serves them.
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
              driver:
                description: Driver tunes the CSI driver's pods.
                properties:
                  attacher:
                    description: Container replaces the defaults of one of the driver's
                      containers.
                    properties:
                      image:
                        description: Image replaces the manager's default, which for
                          a sidecar is a flag such as --csi-attacher-image.
                        type: string
                      resources:
                        description: ResourceRequirements describes the compute resource
                          requirements.
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims,
                              that are used by this container.

                              This field depends on the
                              DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: |-
                                    Name must match the name of one entry in pod.spec.resourceClaims of
                                    the Pod where this field is used. It makes that resource available
                                    inside a container.
                                  type: string
                                request:
                                  description: |-
                                    Request is the name chosen for a request in the referenced claim.
                                    If empty, everything from the claim is made available, otherwise
                                    only the result of this request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Limits describes the maximum amount of compute resources allowed.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                          requests:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Requests describes the minimum amount of compute resources required.
                              If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                              otherwise to an implementation-defined value. Requests cannot exceed Limits.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                        type: object
                    type: object
                  controller:
                    description: Container replaces the defaults of one of the driver's
                      containers.
                    properties:
                      image:
                        description: Image replaces the manager's default, which for
                          a sidecar is a flag such as --csi-attacher-image.
                        type: string
                      resources:
                        description: ResourceRequirements describes the compute resource
                          requirements.
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims,
                              that are used by this container.

                              This field depends on the
                              DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: |-
                                    Name must match the name of one entry in pod.spec.resourceClaims of
                                    the Pod where this field is used. It makes that resource available
                                    inside a container.
                                  type: string
                                request:
                                  description: |-
                                    Request is the name chosen for a request in the referenced claim.
                                    If empty, everything from the claim is made available, otherwise
                                    only the result of this request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Limits describes the maximum amount of compute resources allowed.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                          requests:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Requests describes the minimum amount of compute resources required.
                              If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                              otherwise to an implementation-defined value. Requests cannot exceed Limits.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                        type: object
                    type: object
                  image:
                    description: Image runs the controller and the node plugin. The
                      default is the manager's --csi-image.
                    type: string
                  imagePullSecrets:
                    description: ImagePullSecrets serve the controller's pod. They
                      are in the StorageBridge's namespace.
                    items:
                      description: |-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          default: ""
                          description: |-
                            Name of the referent.
                            This field is effectively required, but due to backwards compatibility is
                            allowed to be empty. Instances of this type with an empty value here are
                            almost certainly wrong.
                            More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                          type: string
                      type: object
                      x-kubernetes-map-type: atomic
                    type: array
                    x-kubernetes-list-type: atomic
                  kubeletDir:
                    description: KubeletDir is kubelet's root folder on the tenant's
                      Nodes. The default is /var/lib/kubelet.
                    maxLength: 255
                    pattern: ^(/[-A-Za-z0-9_.]+)+$
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are added to the controller's pods. Berth's
                      own cannot be replaced.
                    maxProperties: 32
                    type: object
                  node:
                    description: Container replaces the defaults of one of the driver's
                      containers.
                    properties:
                      image:
                        description: Image replaces the manager's default, which for
                          a sidecar is a flag such as --csi-attacher-image.
                        type: string
                      resources:
                        description: ResourceRequirements describes the compute resource
                          requirements.
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims,
                              that are used by this container.

                              This field depends on the
                              DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: |-
                                    Name must match the name of one entry in pod.spec.resourceClaims of
                                    the Pod where this field is used. It makes that resource available
                                    inside a container.
                                  type: string
                                request:
                                  description: |-
                                    Request is the name chosen for a request in the referenced claim.
                                    If empty, everything from the claim is made available, otherwise
                                    only the result of this request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Limits describes the maximum amount of compute resources allowed.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                          requests:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Requests describes the minimum amount of compute resources required.
                              If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                              otherwise to an implementation-defined value. Requests cannot exceed Limits.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                        type: object
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: NodeSelector limits the hosts of the controller's
                      pods, beside kubernetes.io/os.
                    maxProperties: 32
                    type: object
                  priorityClassName:
                    description: PriorityClassName is that of the controller's pods.
                    maxLength: 253
                    type: string
                  provisioner:
                    description: Container replaces the defaults of one of the driver's
                      containers.
                    properties:
                      image:
                        description: Image replaces the manager's default, which for
                          a sidecar is a flag such as --csi-attacher-image.
                        type: string
                      resources:
                        description: ResourceRequirements describes the compute resource
                          requirements.
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims,
                              that are used by this container.

                              This field depends on the
                              DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: |-
                                    Name must match the name of one entry in pod.spec.resourceClaims of
                                    the Pod where this field is used. It makes that resource available
                                    inside a container.
                                  type: string
                                request:
                                  description: |-
                                    Request is the name chosen for a request in the referenced claim.
                                    If empty, everything from the claim is made available, otherwise
                                    only the result of this request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Limits describes the maximum amount of compute resources allowed.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                          requests:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Requests describes the minimum amount of compute resources required.
                              If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                              otherwise to an implementation-defined value. Requests cannot exceed Limits.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                        type: object
                    type: object
                  replicas:
                    description: |-
                      Replicas is how many pods the controller has. One acts at a time. The default is 2, so that the other takes over within
                      30 s if its host dies.
                    format: int32
                    maximum: 5
                    minimum: 1
                    type: integer
                  resizer:
                    description: Container replaces the defaults of one of the driver's
                      containers.
                    properties:
                      image:
                        description: Image replaces the manager's default, which for
                          a sidecar is a flag such as --csi-attacher-image.
                        type: string
                      resources:
                        description: ResourceRequirements describes the compute resource
                          requirements.
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims,
                              that are used by this container.

                              This field depends on the
                              DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: |-
                                    Name must match the name of one entry in pod.spec.resourceClaims of
                                    the Pod where this field is used. It makes that resource available
                                    inside a container.
                                  type: string
                                request:
                                  description: |-
                                    Request is the name chosen for a request in the referenced claim.
                                    If empty, everything from the claim is made available, otherwise
                                    only the result of this request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Limits describes the maximum amount of compute resources allowed.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                          requests:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Requests describes the minimum amount of compute resources required.
                              If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                              otherwise to an implementation-defined value. Requests cannot exceed Limits.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                        type: object
                    type: object
                  snapshotter:
                    description: Container replaces the defaults of one of the driver's
                      containers.
                    properties:
                      image:
                        description: Image replaces the manager's default, which for
                          a sidecar is a flag such as --csi-attacher-image.
                        type: string
                      resources:
                        description: ResourceRequirements describes the compute resource
                          requirements.
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims,
                              that are used by this container.

                              This field depends on the
                              DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: |-
                                    Name must match the name of one entry in pod.spec.resourceClaims of
                                    the Pod where this field is used. It makes that resource available
                                    inside a container.
                                  type: string
                                request:
                                  description: |-
                                    Request is the name chosen for a request in the referenced claim.
                                    If empty, everything from the claim is made available, otherwise
                                    only the result of this request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Limits describes the maximum amount of compute resources allowed.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                          requests:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: |-
                              Requests describes the minimum amount of compute resources required.
                              If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                              otherwise to an implementation-defined value. Requests cannot exceed Limits.
                              More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                            type: object
                        type: object
                    type: object
                  tolerations:
                    description: Tolerations are added to the controller's pods. Unless
                      they say otherwise, a pod leaves a silent host after 30 s.
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              enforcement:
                default: AllowAll
                description: Enforcement says which infra classes the tenant may get
                  new volumes from. A change needs no restart.
                enum:
                - AllowAll
                - Propagated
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
                description: Include limits the tenant to the infra classes that match
                  one of these patterns. It does not overrule a class's reach.
                items:
                  description: ClassPattern is the name of a StorageClass, in which
                    * stands for any text and ? for one character.
                  maxLength: 253
                  pattern: ^[-a-z0-9.*?]+$
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              infraClusterSecretRef:
                description: |-
                  InfraClusterSecretRef names a Secret in this namespace with the `kubeconfig` that the bridge and its CSI controller
                  use. Without it, Berth uses the KubevirtCluster's credential, and makes the controller an account of its own.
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
              infraNamespace:
                description: |-
                  InfraNamespace holds the cluster's VMs and volumes. The default is where its machines are when the driver is first
                  deployed, or else the credential's namespace. Volumes do not follow a change, so a later one is refused.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              limits:
                description: Limits bound the tenant's storage. Lowering one takes
                  nothing away, and a change needs no restart.
                properties:
                  classes:
                    description: Classes count towards the whole as well.
                    items:
                      description: ClassAmounts are the amounts of one infra class.
                      properties:
                        infraClass:
                          description: InfraClass is the class's name in the infra
                            cluster.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        snapshots:
                          description: Snapshots is the number of snapshots.
                          format: int32
                          minimum: 0
                          type: integer
                        storage:
                          anyOf:
                          - type: integer
                          - type: string
                          description: Storage is the sum of the volumes' sizes, as
                            the tenant sees them.
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        volumes:
                          description: Volumes is the number of volumes, retained
                            ones included.
                          format: int32
                          minimum: 0
                          type: integer
                      required:
                      - infraClass
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - infraClass
                    x-kubernetes-list-type: map
                  snapshots:
                    description: Snapshots is the number of snapshots.
                    format: int32
                    minimum: 0
                    type: integer
                  storage:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Storage is the sum of the volumes' sizes, as the
                      tenant sees them.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  volumes:
                    description: Volumes is the number of volumes, retained ones included.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
              onClusterDeletion:
                default: FollowPolicy
                description: |-
                  OnClusterDeletion says what becomes of the tenant's volumes and snapshots when the Cluster is deleted. FollowPolicy
                  deletes those whose policy is known to be Delete. KeepAll deletes none, and can still be set during the deletion.
                enum:
                - FollowPolicy
                - KeepAll
                type: string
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
              sharedFilesystems:
                description: |-
                  SharedFilesystems serves filesystems for several nodes at once, even if it is empty. Only the network keeps one tenant
                  from another's NFS export, so it is off by default. A change needs no restart.
                properties:
                  classes:
                    description: |-
                      Classes are further infra classes whose PersistentVolumes have an `nfs` source with a folder of their own, under a
                      provisioner's name that Berth does not know.
                    items:
                      description: ClassName is the name of a StorageClass.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: set
                  takeoverLayout:
                    description: 'TakeoverLayout says where Cozystack kept the files
                      of a volume that has a folder `data`: Root before its v1.2,
                      and Data since.'
                    enum:
                    - Root
                    - Data
                    type: string
                type: object
              takeover:
                description: Takeover describes the kubevirt-csi install whose volumes
                  the bridge is to serve.
                properties:
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are the install's --infra-cluster-labels.
                      An infra volume is the tenant's only if it has them all.
                    maxProperties: 20
                    type: object
                  volumePrefix:
                    description: VolumePrefix is the install's --volume-prefix. The
                      default is pvc.
                    maxLength: 26
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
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
                    canShare:
                      description: CanShare is true if the class gives filesystems
                        for several nodes at once, while spec.sharedFilesystems is
                        set.
                      type: boolean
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
                    places:
                      description: Places are what the tenant's class allows, where
                        Zones alone would allow too much.
                      items:
                        description: Place is a zone within a region. A part that
                          is left out stands for any.
                        properties:
                          region:
                            type: string
                          zone:
                            type: string
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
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
                    regions:
                      description: Regions are those of a Zonal class, where the class
                        or the hosts tell them.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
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
              driver:
                description: Driver tells which CSI driver the bridge has.
                properties:
                  image:
                    description: Image is the one in the controller's Deployment.
                    type: string
                  revision:
                    description: Revision stands for a manager's version and default
                      images. It is the last that the bridge was allowed to take.
                    type: string
                  settings:
                    description: Settings is a digest of what the bridge itself gives
                      the driver's pods. A change of it waits for no turn.
                    type: string
                  turn:
                    description: Turn is set while the bridge is one of the few that
                      are taking a new revision.
                    properties:
                      controllerWasReady:
                        description: ControllerWasReady says that the turn waits for
                          the controller.
                        type: boolean
                      failed:
                        description: Failed keeps every other bridge from beginning
                          its turn until this one ends.
                        type: boolean
                      nodePluginWasReady:
                        description: NodePluginWasReady says that the turn waits for
                          the node plugin.
                        type: boolean
                      startTime:
                        format: date-time
                        type: string
                    required:
                    - startTime
                    type: object
                type: object
              orphans:
                description: Orphans is how many volumes and snapshots the tenant
                  no longer has, without having retained them.
                format: int32
                type: integer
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
              usage:
                description: Usage is what counts against spec.limits.
                properties:
                  classes:
                    description: Classes count towards the whole as well.
                    items:
                      description: ClassAmounts are the amounts of one infra class.
                      properties:
                        infraClass:
                          description: InfraClass is the class's name in the infra
                            cluster.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        snapshots:
                          description: Snapshots is the number of snapshots.
                          format: int32
                          minimum: 0
                          type: integer
                        storage:
                          anyOf:
                          - type: integer
                          - type: string
                          description: Storage is the sum of the volumes' sizes, as
                            the tenant sees them.
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        volumes:
                          description: Volumes is the number of volumes, retained
                            ones included.
                          format: int32
                          minimum: 0
                          type: integer
                      required:
                      - infraClass
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - infraClass
                    x-kubernetes-list-type: map
                  snapshots:
                    description: Snapshots is the number of snapshots.
                    format: int32
                    minimum: 0
                    type: integer
                  storage:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Storage is the sum of the volumes' sizes, as the
                      tenant sees them.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  volumes:
                    description: Volumes is the number of volumes, retained ones included.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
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
                      description: Reason is NodeLocal, PartOfZone, Unknown, NoZones,
                        NoModes, Excluded or NameTaken.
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
