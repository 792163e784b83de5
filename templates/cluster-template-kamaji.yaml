# Kamaji runs the control plane as pods and provides its endpoint, so only the workers are VMs.
# make generate writes this file from hack/flavors.
# A substitution that begins with a variable's name twice gives its text only if that is set. Each of these takes a single line:
#   ${CONTROL_PLANE_SERVICE_ANNOTATIONS:=""}
#   ${INFRA_RANGES:=""}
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
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: KubevirtCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KamajiControlPlane
    name: "${CLUSTER_NAME}-control-plane"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  controlPlaneServiceTemplate:
    spec:
      type: None
  tenantLoadBalancers: {${TENANT_SERVICE_ANNOTATIONS/${TENANT_SERVICE_ANNOTATIONS:=-}/${0:=annotations: ${TENANT_SERVICE_ANNOTATIONS}}}}
  isolation: {${INFRA_RANGES/${INFRA_RANGES:=-}/${0:=infraRanges: ${INFRA_RANGES}}}}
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
apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT:=1}
  version: "${KUBERNETES_VERSION:=v1.34.1}"
  dataStoreName: "${KAMAJI_DATASTORE:=default}"
  addons:
    coreDNS: {}
    kubeProxy: {}
    konnectivity: {}
  network:
    serviceType: "${KAMAJI_SERVICE_TYPE:=LoadBalancer}"${CONTROL_PLANE_SERVICE_ANNOTATIONS/${CONTROL_PLANE_SERVICE_ANNOTATIONS:=-}/${0:=
    serviceAnnotations: ${CONTROL_PLANE_SERVICE_ANNOTATIONS}}}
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
          criSocket: "${CRI_PATH:=unix:///var/run/containerd/containerd.sock}"${SSH_AUTHORIZED_KEY/${SSH_AUTHORIZED_KEY:=-}/${0:=
      users:
        - name: berth
          shell: /bin/bash
          sudo: ALL=(ALL) NOPASSWD:ALL
          sshAuthorizedKeys:
            - |-
              '${SSH_AUTHORIZED_KEY//'/''}'}}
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
          runStrategy: Always${WORKER_INSTANCETYPE/${WORKER_INSTANCETYPE:=-}/${0:=
          instancetype:
            name: "${WORKER_INSTANCETYPE}"}}
          template:
            spec:
              evictionStrategy: External
              domain:
                # KubeVirt refuses these two beside an instancetype.
                ${WORKER_INSTANCETYPE/${WORKER_INSTANCETYPE:=-}/#}cpu: {cores: ${WORKER_CORES:=2}}
                ${WORKER_INSTANCETYPE/${WORKER_INSTANCETYPE:=-}/#}memory: {guest: "${WORKER_MEMORY:=4Gi}"}
                devices:
                  networkInterfaceMultiqueue: true
                  disks:
                    - name: root
                      disk:
                        bus: virtio${WORKER_GPUS/${WORKER_GPUS:=-}/${0:=
                  gpus: ${WORKER_GPUS}}}
                  # Named, since an infra cluster's default may be masquerade, which gives every Node the same address.
                  interfaces:
                    - {name: default, bridge: &bridge {}}${SECONDARY_NETWORK/${SECONDARY_NETWORK:=-}/${0:=
                    - name: secondary
                      bridge: *bridge}}
              networks:
                - {name: default, pod: {}}${SECONDARY_NETWORK/${SECONDARY_NETWORK:=-}/${0:=
                - name: secondary
                  multus:
                    networkName: "${SECONDARY_NETWORK}"}}
              volumes:
                - name: root
                  containerDisk:
                    image: "${NODE_VM_IMAGE_TEMPLATE:=quay.io/capk/ubuntu-2404-container-disk:${KUBERNETES_VERSION:=v1.34.1}}"${SECONDARY_NETWORK/${SECONDARY_NETWORK:=-}/${0:=
                - name: cloudinit
                  cloudInitNoCloud:
                    networkData: |
                      version: 2
                      ethernets:
                        enp1s0: &default
                          dhcp4: true
                        eth0: *default
                        enp2s0: &secondary
                          optional: true
                          dhcp4: true
                          dhcp4-overrides:
                            use-routes: false
                            use-dns: false
                        eth1: *secondary}}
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
