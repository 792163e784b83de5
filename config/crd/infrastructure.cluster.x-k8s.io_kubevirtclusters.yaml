---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: kubevirtclusters.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KubevirtCluster
    listKind: KubevirtClusterList
    plural: kubevirtclusters
    singular: kubevirtcluster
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
    - jsonPath: .spec.controlPlaneEndpoint.host
      name: Host
      type: string
    - jsonPath: .spec.controlPlaneEndpoint.port
      name: Port
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'KubevirtCluster is the infrastructure of one tenant cluster:
          its control plane Service, its failure domains and its network.'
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
            description: KubevirtClusterSpec is the wanted state of a KubevirtCluster.
            properties:
              controlPlaneEndpoint:
                description: |-
                  ControlPlaneEndpoint is where the tenant's API server is reached. A host or port that is left out is filled in from
                  the Service.
                properties:
                  host:
                    description: Host is an IP address or a DNS name.
                    maxLength: 512
                    type: string
                  port:
                    description: Port is a TCP port.
                    format: int32
                    maximum: 65535
                    minimum: 0
                    type: integer
                type: object
              controlPlaneServiceTemplate:
                description: ControlPlaneServiceTemplate shapes the Service in front
                  of the control plane VMs.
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
                    description: ServiceSpecTemplate is the part of a Service's spec
                      that can be chosen.
                    properties:
                      type:
                        description: Type is ClusterIP (the default), NodePort, LoadBalancer,
                          or None when something else provides the endpoint.
                        type: string
                    type: object
                type: object
              evacuation:
                description: Evacuation says how the cluster's machines leave a drained
                  host.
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
              failureDomains:
                description: FailureDomains overrides the zones that Berth derives
                  from the cluster's machine templates.
                properties:
                  disabled:
                    description: Disabled publishes no failure domains.
                    type: boolean
                  zones:
                    description: Zones are published in place of the derived ones.
                    items:
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    maxItems: 100
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                type: object
                x-kubernetes-validations:
                - message: zones cannot be listed while failure domains are disabled
                  rule: '!(has(self.disabled) && self.disabled && has(self.zones))'
              infraClusterSecretRef:
                description: |-
                  InfraClusterSecretRef names a Secret with the infra cluster's `kubeconfig` and, optionally, a `namespace`. Without
                  it, the management cluster is the infra cluster.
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
              isolation:
                description: Isolation keeps a NetworkPolicy around the cluster's
                  VMs, even if it is empty.
                properties:
                  infraRanges:
                    description: |-
                      InfraRanges are the address ranges of the infra cluster's Pods and Services, as CIDRs. All else is the outside.
                      By default they are all the private ranges, since Kubernetes does not tell which of them its Pods use.
                    items:
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be a CIDR such as 10.244.0.0/16, and not all
                          addresses
                        rule: isCIDR(self) && cidr(self).prefixLength() > 0
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  peers:
                    description: Peers are admitted too, in both directions and on
                      every port.
                    items:
                      description: |-
                        NetworkPolicyPeer describes a peer to allow traffic to/from. Only certain combinations of
                        fields are allowed
                      properties:
                        ipBlock:
                          description: |-
                            ipBlock defines policy on a particular IPBlock. If this field is set then
                            neither of the other fields can be.
                          properties:
                            cidr:
                              description: |-
                                cidr is a string representing the IPBlock
                                Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                              type: string
                            except:
                              description: |-
                                except is a slice of CIDRs that should not be included within an IPBlock
                                Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                                Except values will be rejected if they are outside the cidr range
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
                          description: |-
                            namespaceSelector selects namespaces using cluster-scoped labels. This field follows
                            standard label selector semantics; if present but empty, it selects all namespaces.

                            If podSelector is also set, then the NetworkPolicyPeer as a whole selects
                            the pods matching podSelector in the namespaces selected by namespaceSelector.
                            Otherwise it selects all pods in the namespaces selected by namespaceSelector.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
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
                          type: object
                          x-kubernetes-map-type: atomic
                        podSelector:
                          description: |-
                            podSelector is a label selector which selects pods. This field follows standard label
                            selector semantics; if present but empty, it selects all pods.

                            If namespaceSelector is also set, then the NetworkPolicyPeer as a whole selects
                            the pods matching podSelector in the Namespaces selected by NamespaceSelector.
                            Otherwise it selects the pods matching podSelector in the policy's own namespace.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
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
                          type: object
                          x-kubernetes-map-type: atomic
                      type: object
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              sshKeys:
                description: SSHKeys is kept for objects that CAPK stored. Berth never
                  connects to a guest, and ignores it.
                properties:
                  configRef:
                    description: ObjectReference contains enough information to let
                      you inspect or modify the referred object.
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
                  dataSecretName:
                    type: string
                type: object
              tenantLoadBalancers:
                description: |-
                  TenantLoadBalancers serves the tenant's Services of type LoadBalancer, even if it is empty. Removing it deletes their
                  infra Services, which gives up their addresses.
                properties:
                  allowAddresses:
                    description: AllowAddresses copies a tenant's externalIPs and
                      loadBalancerIP. With them a tenant can take the traffic for
                      any address.
                    type: boolean
                  allowedAnnotations:
                    description: AllowedAnnotations are the keys that are copied from
                      a tenant's Service. A final * stands for any text.
                    items:
                      maxLength: 317
                      pattern: ^([-A-Za-z0-9_./]+\*?|\*)$
                      type: string
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: set
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations are set on every infra Service, and win
                      over a tenant's.
                    type: object
                  backends:
                    description: Backends is EndpointSlices (the default), which Berth
                      writes, or Selector, for a balancer that refuses a Service without
                      one.
                    enum:
                    - EndpointSlices
                    - Selector
                    type: string
                  loadBalancerClass:
                    description: LoadBalancerClass is the class of new infra Services.
                      That of an existing one cannot change.
                    maxLength: 317
                    type: string
                  maxPorts:
                    default: 200
                    description: MaxPorts is how many ports they may have together.
                      Each takes one of the infra cluster's node ports.
                    format: int32
                    minimum: 0
                    type: integer
                  maxServices:
                    default: 50
                    description: MaxServices is how many Services are served. Lowering
                      it removes none.
                    format: int32
                    minimum: 0
                    type: integer
                  network:
                    description: Network names the network of the VMs that takes the
                      traffic. By default it is that of each machine's first internal
                      address.
                    maxLength: 63
                    type: string
                type: object
                x-kubernetes-validations:
                - message: a selector reaches only the pod network, so network cannot
                    be set with it
                  rule: '!(has(self.network) && has(self.backends) && self.backends
                    == ''Selector'')'
            type: object
          status:
            description: KubevirtClusterStatus is the observed state of a KubevirtCluster.
            properties:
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
              failureDomains:
                description: FailureDomains are the zones that this cluster's machines
                  can be placed in, sorted by name.
                items:
                  description: |-
                    FailureDomain is the Schema for Cluster API failure domains.
                    It allows controllers to understand how many failure domains a cluster can optionally span across.
                  properties:
                    attributes:
                      additionalProperties:
                        type: string
                      description: attributes is a free form map of attributes an
                        infrastructure provider might use or require.
                      type: object
                    controlPlane:
                      description: controlPlane determines if this failure domain
                        is suitable for use by control plane machines.
                      type: boolean
                    name:
                      description: name is the name of the failure domain.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              initialization:
                description: Initialization tells Cluster API that the first provisioning
                  is done.
                properties:
                  provisioned:
                    description: Provisioned never returns to false once it is true.
                    type: boolean
                type: object
              ready:
                default: false
                description: Ready repeats initialization.provisioned for readers
                  of the v1beta1 contract.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
