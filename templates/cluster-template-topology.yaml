# A cluster of the ClusterClass in clusterclass-berth.yaml, which clusterctl adds. It needs Cluster API's ClusterTopology gate.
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
    workers:
      machineDeployments:
        - name: md-0
          class: worker
          replicas: ${WORKER_MACHINE_COUNT:=0}
    variables:
      - name: imageRepository
        value: "${NODE_VM_IMAGE_REPOSITORY:=quay.io/capk/ubuntu-2404-container-disk}"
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
