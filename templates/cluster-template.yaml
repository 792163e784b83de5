# Machines boot from a container disk, so they keep nothing across a restart and no disk ties them to a zone.
# make generate writes this file from hack/flavors.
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
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: KubevirtCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: "${CLUSTER_NAME}-control-plane"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  controlPlaneServiceTemplate:
    spec:
      type: "${CONTROL_PLANE_SERVICE_TYPE:=ClusterIP}"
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
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT:=1}
  version: "${KUBERNETES_VERSION:=v1.34.1}"
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: KubevirtMachineTemplate
        name: "${CLUSTER_NAME}-control-plane"
  kubeadmConfigSpec:
    initConfiguration:
      nodeRegistration:
        criSocket: "${CRI_PATH:=unix:///var/run/containerd/containerd.sock}"
    joinConfiguration:
      nodeRegistration:
        criSocket: "${CRI_PATH:=unix:///var/run/containerd/containerd.sock}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          runStrategy: Always
          template:
            spec:
              evictionStrategy: External
              domain:
                cpu:
                  cores: ${CONTROL_PLANE_CORES:=2}
                memory:
                  guest: "${CONTROL_PLANE_MEMORY:=4Gi}"
                devices:
                  networkInterfaceMultiqueue: true
                  disks:
                    - name: root
                      disk:
                        bus: virtio
              volumes:
                - name: root
                  containerDisk:
                    image: "${NODE_VM_IMAGE_TEMPLATE:=quay.io/capk/ubuntu-2404-container-disk:${KUBERNETES_VERSION:=v1.34.1}}"
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-worker"
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          criSocket: "${CRI_PATH:=unix:///var/run/containerd/containerd.sock}"
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  clusterName: "${CLUSTER_NAME}"
  replicas: ${WORKER_MACHINE_COUNT:=0}
  remediation:
    maxInFlight: 1
  selector:
    matchLabels: {}
  template:
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: "${KUBERNETES_VERSION:=v1.34.1}"
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: "${CLUSTER_NAME}-worker"
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: KubevirtMachineTemplate
        name: "${CLUSTER_NAME}-md-0"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          runStrategy: Always
          template:
            spec:
              evictionStrategy: External
              domain:
                cpu:
                  cores: ${WORKER_CORES:=2}
                memory:
                  guest: "${WORKER_MEMORY:=4Gi}"
                devices:
                  networkInterfaceMultiqueue: true
                  disks:
                    - name: root
                      disk:
                        bus: virtio
              volumes:
                - name: root
                  containerDisk:
                    image: "${NODE_VM_IMAGE_TEMPLATE:=quay.io/capk/ubuntu-2404-container-disk:${KUBERNETES_VERSION:=v1.34.1}}"
---
# Replaces a worker that never joins, whose Node stays away, or that can neither migrate nor restart when its host is drained.
# It stops while more are unhealthy than one host's loss would explain, and each MachineDeployment replaces one at a time.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}-workers"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchExpressions:
      - {key: cluster.x-k8s.io/deployment-name, operator: Exists}
  # Long enough for a root disk's import, for a restart on another host, and to install a CNI.
  checks:
    nodeStartupTimeoutSeconds: ${NODE_STARTUP_TIMEOUT_SECONDS:=1800}
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 600}
      - {type: Ready, status: "False", timeoutSeconds: 1800}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: ${WORKER_MAX_UNHEALTHY:=3}
---
# The same for the control plane, whose provider also guards etcd's quorum.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchExpressions:
      - {key: cluster.x-k8s.io/control-plane, operator: Exists}
  # Long enough for a root disk's import, for a restart on another host, and to install a CNI.
  checks:
    nodeStartupTimeoutSeconds: ${NODE_STARTUP_TIMEOUT_SECONDS:=1800}
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 600}
      - {type: Ready, status: "False", timeoutSeconds: 1800}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
