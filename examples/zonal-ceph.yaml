# Rook Ceph with one RBD pool in each zone, under the driver's own topology keys.
# Try: berth plan -f examples/zonal-ceph.yaml
#
# Each volume goes to the pool of the zone that its VM is scheduled in.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ceph-zonal
provisioner: rook-ceph.rbd.csi.ceph.com
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  clusterID: rook-ceph
  imageFeatures: layering
  topologyConstrainedPools: |
    [
      {"poolName": "rbd-ams-1", "domainSegments": [{"domainLabel": "zone", "value": "ams-1"}]},
      {"poolName": "rbd-ams-2", "domainSegments": [{"domainLabel": "zone", "value": "ams-2"}]},
      {"poolName": "rbd-ams-3", "domainSegments": [{"domainLabel": "zone", "value": "ams-3"}]}
    ]
allowedTopologies:
  - matchLabelExpressions:
      - {key: topology.rook-ceph.rbd.csi.ceph.com/region, values: [ams]}
      - {key: topology.rook-ceph.rbd.csi.ceph.com/zone, values: [ams-1, ams-2, ams-3]}
---
# Only one zone has NVMe.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ceph-nvme
provisioner: rook-ceph.rbd.csi.ceph.com
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  clusterID: rook-ceph
  imageFeatures: layering
  topologyConstrainedPools: |
    [{"poolName": "nvme-ams-1", "domainSegments": [{"domainLabel": "zone", "value": "ams-1"}]}]
allowedTopologies:
  - matchLabelExpressions:
      - {key: topology.rook-ceph.rbd.csi.ceph.com/region, values: [ams]}
      - {key: topology.rook-ceph.rbd.csi.ceph.com/zone, values: [ams-1]}
---
# A pool that is replicated across the zones.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ceph-block
provisioner: rook-ceph.rbd.csi.ceph.com
allowVolumeExpansion: true
volumeBindingMode: Immediate
parameters:
  clusterID: rook-ceph
  imageFeatures: layering
  pool: replicapool
---
apiVersion: cdi.kubevirt.io/v1beta1
kind: StorageProfile
metadata:
  name: ceph-block
spec:
  claimPropertySets:
    - {accessModes: [ReadWriteMany], volumeMode: Block}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: StorageBridge
metadata:
  name: analytics
spec:
  clusterName: analytics
  defaultClass: ceph-block
  rename:
    ceph-nvme: fast
  overrides:
    - {infraClass: ceph-nvme, reclaimPolicy: Retain}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: analytics-workers
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          runStrategy: Always
          dataVolumeTemplates:
            - metadata:
                name: root
              spec:
                sourceRef: {kind: DataSource, name: ubuntu-2404-kubernetes, namespace: images}
                storage:
                  storageClassName: ceph-zonal
                  resources:
                    requests: {storage: 40Gi}
          template:
            spec:
              domain:
                cpu: {cores: 4}
                memory: {guest: 8Gi}
                devices:
                  disks:
                    - {name: root, disk: {bus: virtio}}
              volumes:
                - {name: root, dataVolume: {name: root}}
---
# Every disk counts: the second one settles the zone.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: analytics-database
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          runStrategy: Always
          dataVolumeTemplates:
            - metadata:
                name: root
              spec:
                sourceRef: {kind: DataSource, name: ubuntu-2404-kubernetes, namespace: images}
                storage:
                  storageClassName: ceph-zonal
                  resources:
                    requests: {storage: 40Gi}
            - metadata:
                name: data
              spec:
                source:
                  blank: {}
                storage:
                  storageClassName: ceph-nvme
                  resources:
                    requests: {storage: 500Gi}
          template:
            spec:
              domain:
                cpu: {cores: 4}
                memory: {guest: 8Gi}
                devices:
                  disks:
                    - {name: root, disk: {bus: virtio}}
                    - {name: data, disk: {bus: virtio}}
              volumes:
                - {name: root, dataVolume: {name: root}}
                - {name: data, dataVolume: {name: data}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: analytics-workers-2
spec:
  clusterName: analytics
  replicas: 3
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: analytics-workers-2}
  template:
    metadata:
      labels: {cluster.x-k8s.io/deployment-name: analytics-workers-2}
    spec:
      clusterName: analytics
      version: v1.36.3
      failureDomain: ams-2
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: analytics-workers}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KubevirtMachineTemplate, name: analytics-workers}
