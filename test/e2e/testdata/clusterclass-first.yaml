# The ClusterClass as it was first shipped, on which clusters may still run.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: berth
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtClusterTemplate, name: berth}
    naming:
      template: "{{ .cluster.name }}"
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: berth}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachineTemplate, name: berth}
  workers:
    machineDeployments:
      - class: worker
        # Replaces a worker that has lost its Node, or that can neither migrate nor restart when its host is drained.
        healthCheck:
          checks: {nodeStartupTimeoutSeconds: 0}
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: berth}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachineTemplate, name: berth}
  variables:
    - name: serviceType
      required: true
      schema:
        openAPIV3Schema: {type: string, enum: [ClusterIP, NodePort, LoadBalancer], default: ClusterIP, description: The type of the API server's Service.}
    - name: infraSecretName
      required: false
      schema:
        openAPIV3Schema: {type: string, description: The Secret with the credential of an external infra cluster.}
    - name: imageRepository
      required: true
      schema:
        openAPIV3Schema:
          type: string
          default: quay.io/capk/ubuntu-2404-container-disk
          description: Holds a container disk for each Kubernetes version, with that as its tag.
    - name: cores
      required: true
      schema:
        openAPIV3Schema: {type: integer, minimum: 1, default: 2}
    - name: memory
      required: true
      schema:
        openAPIV3Schema: {type: string, default: 4Gi}
    - name: rootDisk
      required: false
      schema:
        openAPIV3Schema:
          type: object
          description: Boot from a persistent disk, whose class decides the region and zone.
          required: [storageClassName]
          properties:
            storageClassName: {type: string}
            size: {type: string, default: 30Gi}
  patches:
    - name: service
      definitions:
        - selector: &cluster
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: KubevirtClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/controlPlaneServiceTemplate/spec/type, valueFrom: {variable: serviceType}}
    - name: credential
      enabledIf: "{{ if .infraSecretName }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/infraClusterSecretRef
              valueFrom:
                template: "name: {{ quote .infraSecretName }}"
    - name: machine
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: KubevirtMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass: {names: ["*"]}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/domain/cpu/cores, valueFrom: {variable: cores}}
            - {op: replace, path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/domain/memory/guest, valueFrom: {variable: memory}}
            # Each group's own version: during an upgrade, workers keep the old one until the control plane is done.
            - op: add
              path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/volumes
              valueFrom:
                template: |
                  - name: root
                    {{- if .rootDisk }}
                    dataVolume: {name: root}
                    {{- else }}
                    containerDisk:
                      image: {{ print .imageRepository ":" (or .builtin.machineDeployment .builtin.controlPlane).version | quote }}
                    {{- end }}
            - op: add
              path: /spec/template/spec/virtualMachineTemplate/spec/dataVolumeTemplates
              valueFrom:
                template: |
                  {{- if .rootDisk }}
                  - metadata: {name: root}
                    spec:
                      source:
                        registry:
                          url: {{ print "docker://" .imageRepository ":" (or .builtin.machineDeployment .builtin.controlPlane).version | quote }}
                      storage:
                        storageClassName: {{ quote .rootDisk.storageClassName }}
                        resources:
                          requests:
                            storage: {{ quote .rootDisk.size }}
                  {{- else }}
                  []
                  {{- end }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtClusterTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      controlPlaneServiceTemplate:
        spec:
          type: ClusterIP
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      kubeadmConfigSpec:
        format: cloud-config
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      format: cloud-config
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  name: berth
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
                  cores: 2
                memory:
                  guest: 4Gi
                devices:
                  networkInterfaceMultiqueue: true
                  disks:
                    - name: root
                      disk:
                        bus: virtio
