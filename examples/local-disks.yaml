# Machines on their hosts' own disks, with NFS for the tenant's volumes.
# Try: berth plan -f examples/local-disks.yaml
#
# Fine for a machine's own disks, which take it by default, but withheld from tenants.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lvm
  annotations:
    storageclass.kubevirt.io/is-default-virt-class: "true"
provisioner: topolvm.io
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  topolvm.io/device-class: ssd
---
# The hostnames give no label and are left to the volume binder. The zone gives one.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: scratch
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
allowedTopologies:
  - matchLabelExpressions:
      - {key: topology.kubernetes.io/zone, values: [hall-1]}
      - {key: kubernetes.io/hostname, values: [gpu-01, gpu-02]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: nfs
provisioner: nfs.csi.k8s.io
reclaimPolicy: Retain
parameters:
  server: nfs.example.com
  share: /exports/tenants
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: edge-workers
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
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: edge-gpu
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
                  resources:
                    requests: {storage: 40Gi}
            - metadata:
                name: scratch
              spec:
                source:
                  blank: {}
                storage:
                  storageClassName: scratch
                  resources:
                    requests: {storage: 1Ti}
          template:
            spec:
              domain:
                cpu: {cores: 4}
                memory: {guest: 8Gi}
                devices:
                  disks:
                    - {name: root, disk: {bus: virtio}}
                    - {name: scratch, disk: {bus: virtio}}
              volumes:
                - {name: root, dataVolume: {name: root}}
                - {name: scratch, dataVolume: {name: scratch}}
