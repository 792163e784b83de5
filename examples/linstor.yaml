# LINSTOR in one region with three zones. Try: berth plan -f examples/linstor.yaml
#
# Three replicas that any host can reach over DRBD. It becomes the tenant's default.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: replicated
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: linstor.csi.linbit.com
allowVolumeExpansion: true
volumeBindingMode: Immediate
parameters:
  linstor.csi.linbit.com/storagePool: data
  linstor.csi.linbit.com/placementCount: "3"
  linstor.csi.linbit.com/layerList: drbd storage
  linstor.csi.linbit.com/allowRemoteVolumeAccess: "true"
---
# One replica in each of two zones. Its machines get a region label and no zone label.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: stretched
provisioner: linstor.csi.linbit.com
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  linstor.csi.linbit.com/storagePool: data
  linstor.csi.linbit.com/placementCount: "2"
  linstor.csi.linbit.com/replicasOnDifferent: topology.kubernetes.io/zone
  linstor.csi.linbit.com/allowRemoteVolumeAccess: "true"
allowedTopologies:
  - matchLabelExpressions:
      - {key: topology.kubernetes.io/region, values: [fra]}
      - {key: topology.kubernetes.io/zone, values: [fra-a, fra-b]}
---
# Both replicas in one zone, reachable from that zone only.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: replicated-fra-c
provisioner: linstor.csi.linbit.com
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  linstor.csi.linbit.com/storagePool: data
  linstor.csi.linbit.com/placementCount: "2"
  linstor.csi.linbit.com/replicasOnSame: topology.kubernetes.io/zone
  linstor.csi.linbit.com/allowRemoteVolumeAccess: |
    - fromSame:
        - topology.kubernetes.io/zone
allowedTopologies:
  - matchLabelExpressions:
      - {key: topology.kubernetes.io/region, values: [fra]}
      - {key: topology.kubernetes.io/zone, values: [fra-c]}
---
# Usable only on the host with the data, so tenants do not get it.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
provisioner: linstor.csi.linbit.com
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  linstor.csi.linbit.com/storagePool: data
  linstor.csi.linbit.com/layerList: storage
  linstor.csi.linbit.com/allowRemoteVolumeAccess: "false"
---
# These keep their addresses on a secondary network, so they can live-migrate.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: shop-workers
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
                  storageClassName: stretched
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
                  interfaces:
                    - {name: vlan, bridge: {}}
              networks:
                - {name: vlan, multus: {networkName: shop-vlan}}
              volumes:
                - {name: root, dataVolume: {name: root}}
---
# These are on KubeVirt's default network, so a host's drain restarts them.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: shop-batch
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
                  storageClassName: replicated-fra-c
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
# A failure domain narrows the stretched class to one of its zones.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: shop-workers-b
spec:
  clusterName: shop
  replicas: 3
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: shop-workers-b}
  template:
    metadata:
      labels: {cluster.x-k8s.io/deployment-name: shop-workers-b}
    spec:
      clusterName: shop
      version: v1.36.3
      failureDomain: fra-b
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: shop-workers}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KubevirtMachineTemplate, name: shop-workers}
