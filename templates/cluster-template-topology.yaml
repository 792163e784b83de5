# A cluster of the ClusterClass in clusterclass-berth.yaml, which clusterctl adds. It needs Cluster API's ClusterTopology gate.
# make generate writes this file from hack/flavors.
# A substitution that begins with a variable's name twice gives its text only if that is set. Each of these takes a single line:
#   ${CONTROL_PLANE_INSTANCETYPE:=""}
#   ${CONTROL_PLANE_SERVICE_ANNOTATIONS:=""}
#   ${INFRA_RANGES:=""}
#   ${NODE_VM_IMAGE_TEMPLATE:=""}
#   ${SECONDARY_NETWORK:=""}
#   ${SSH_AUTHORIZED_KEY:=""}
#   ${TENANT_SERVICE_ANNOTATIONS:=""}
#   ${WORKER_GPUS:=""}
#   ${WORKER_INSTANCETYPE:=""}
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  # These must not overlap the infra cluster's own ranges.
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=10.243.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.95.0.0/16}"]
  topology:
    classRef:
      name: berth
    version: "${KUBERNETES_VERSION:=v1.34.1}"
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT:=1}
      variables:
        overrides:
          - {name: cores, value: ${CONTROL_PLANE_CORES:=2}}
          - {name: memory, value: "${CONTROL_PLANE_MEMORY:=4Gi}"}${CONTROL_PLANE_INSTANCETYPE/${CONTROL_PLANE_INSTANCETYPE:=-}/${0:=
          - name: instancetype
            value: "${CONTROL_PLANE_INSTANCETYPE}"}}
    workers:
      machineDeployments:
        - name: md-0
          class: worker
          replicas: ${WORKER_MACHINE_COUNT:=0}
          variables:
            overrides:
              - {name: cores, value: ${WORKER_CORES:=2}}
              - {name: memory, value: "${WORKER_MEMORY:=4Gi}"}${WORKER_INSTANCETYPE/${WORKER_INSTANCETYPE:=-}/${0:=
              - name: instancetype
                value: "${WORKER_INSTANCETYPE}"}}${WORKER_GPUS/${WORKER_GPUS:=-}/${0:=
              - name: gpus
                value: ${WORKER_GPUS}}}
    variables:
      - name: serviceType
        value: "${CONTROL_PLANE_SERVICE_TYPE:=ClusterIP}"${CONTROL_PLANE_SERVICE_ANNOTATIONS/${CONTROL_PLANE_SERVICE_ANNOTATIONS:=-}/${0:=
      - name: serviceAnnotations
        value: ${CONTROL_PLANE_SERVICE_ANNOTATIONS}}}
      - name: tenantLoadBalancers
        value: {${TENANT_SERVICE_ANNOTATIONS/${TENANT_SERVICE_ANNOTATIONS:=-}/${0:=annotations: ${TENANT_SERVICE_ANNOTATIONS}}}}
      - name: isolation
        value: {${INFRA_RANGES/${INFRA_RANGES:=-}/${0:=infraRanges: ${INFRA_RANGES}}}}
      - name: network
        value:
          mode: "${NETWORK_MODE:=Pod}"
          multus: "${MULTUS_NETWORK:=nodes}"${SECONDARY_NETWORK/${SECONDARY_NETWORK:=-}/${0:=
          secondary: "${SECONDARY_NETWORK}"}}
      - name: imageRepository
        value: "${NODE_VM_IMAGE_REPOSITORY:=quay.io/capk/ubuntu-2404-container-disk}"${NODE_VM_IMAGE_TEMPLATE/${NODE_VM_IMAGE_TEMPLATE:=-}/${0:=
      - name: image
        value: "${NODE_VM_IMAGE_TEMPLATE}"}}${SSH_AUTHORIZED_KEY/${SSH_AUTHORIZED_KEY:=-}/${0:=
      - name: sshAuthorizedKeys
        value:
          - |-
            ${SSH_AUTHORIZED_KEY}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: StorageBridge
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterName: "${CLUSTER_NAME}"
  limits:
    storage: "${TENANT_STORAGE_LIMIT:=1Ti}"
    volumes: ${TENANT_VOLUME_LIMIT:=100}
    snapshots: ${TENANT_SNAPSHOT_LIMIT:=200}
