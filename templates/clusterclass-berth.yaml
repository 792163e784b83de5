# Applying this file over an earlier release's changes no running cluster. So the four templates at its end stay as they are, and
# what is added comes by a variable without a default. A new Cluster should set network, tenantLoadBalancers and isolation,
# as the flavour topology does.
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
    healthCheck:
      # Long enough for a root disk's import, for a restart on another host, and to install a CNI.
      checks: &checks
        nodeStartupTimeoutSeconds: 1800
        unhealthyNodeConditions:
          - {type: Ready, status: Unknown, timeoutSeconds: 600}
          - {type: Ready, status: "False", timeoutSeconds: 1800}
      remediation:
        triggerIf: {unhealthyLessThanOrEqualTo: 1}
  workers:
    machineDeployments:
      - class: worker
        # Replaces a worker that never joins, whose Node stays away, or that can neither migrate nor restart when its host is drained.
        healthCheck:
          checks: *checks
          remediation:
            maxInFlight: 1
            triggerIf: {unhealthyLessThanOrEqualTo: 3}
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
    - name: image
      required: false
      schema:
        openAPIV3Schema: {type: string, minLength: 1, description: "A container disk with its tag, in place of imageRepository. Change it with the version."}
    - name: instancetype
      required: false
      schema:
        openAPIV3Schema: {type: string, minLength: 1, description: "A VirtualMachineClusterInstancetype, in place of cores and memory."}
    - name: gpus
      required: false
      schema:
        openAPIV3Schema:
          type: array
          description: KubeVirt's GPUs. A VM with one cannot migrate.
          items:
            type: object
            required: [name, deviceName]
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name: {type: string}
              deviceName: {type: string}
    - name: sshAuthorizedKeys
      required: false
      schema:
        openAPIV3Schema:
          type: array
          description: Public keys for the user berth, who may use sudo.
          items: {type: string, pattern: '^[^\n]+$'}
    - name: network
      required: false
      schema:
        openAPIV3Schema:
          type: object
          description: Names the VMs' interfaces. Without it they get the infra cluster's default binding, which must be a bridge.
          properties:
            mode:
              type: string
              enum: [Pod, Migratable, Multus]
              default: Pod
              description: Migratable is for a pod network that keeps a migrating VM's address. Multus needs the serviceType LoadBalancer.
            multus: {type: string, minLength: 1, default: nodes, description: The NetworkAttachmentDefinition of the mode Multus.}
            secondary: {type: string, minLength: 1, description: The NetworkAttachmentDefinition of a further interface.}
    - name: serviceAnnotations
      required: false
      schema:
        openAPIV3Schema: {type: object, additionalProperties: {type: string}, description: The annotations of the API server's Service.}
    - name: tenantLoadBalancers
      required: false
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true, description: "The KubevirtCluster's field, which may be empty."}
    - name: isolation
      required: false
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true, description: "The KubevirtCluster's field, which may be empty."}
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
    - name: serviceAnnotations
      enabledIf: "{{ if .serviceAnnotations }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneServiceTemplate/metadata
              valueFrom:
                template: "annotations: {{ toJson .serviceAnnotations }}"
    - name: tenantLoadBalancers
      enabledIf: '{{ hasKey . "tenantLoadBalancers" }}'
      definitions:
        - selector: *cluster
          jsonPatches:
            - {op: add, path: /spec/template/spec/tenantLoadBalancers, valueFrom: {variable: tenantLoadBalancers}}
    - name: isolation
      enabledIf: '{{ hasKey . "isolation" }}'
      definitions:
        - selector: *cluster
          jsonPatches:
            - {op: add, path: /spec/template/spec/isolation, valueFrom: {variable: isolation}}
    - name: users
      enabledIf: "{{ if .sshAuthorizedKeys }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/users
              # Cluster API pastes a key into the cloud-config unquoted, so each brings its own quotes.
              valueFrom: &users
                template: |
                  - name: berth
                    shell: /bin/bash
                    sudo: ALL=(ALL) NOPASSWD:ALL
                    sshAuthorizedKeys:
                      {{- range .sshAuthorizedKeys }}
                      - {{ replace "'" "''" . | squote | quote }}
                      {{- end }}
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass: {names: ["*"]}
          jsonPatches:
            - {op: add, path: /spec/template/spec/users, valueFrom: *users}
    - name: machine
      definitions:
        - selector: &machines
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
                      image: {{ or .image (print .imageRepository ":" (or .builtin.machineDeployment .builtin.controlPlane).version) | quote }}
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
                          url: {{ or .image (print .imageRepository ":" (or .builtin.machineDeployment .builtin.controlPlane).version) | print "docker://" | quote }}
                      storage:
                        storageClassName: {{ quote .rootDisk.storageClassName }}
                        resources:
                          requests:
                            storage: {{ quote .rootDisk.size }}
                  {{- else }}
                  []
                  {{- end }}
    - name: instancetype
      enabledIf: "{{ if .instancetype }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/virtualMachineTemplate/spec/instancetype
              valueFrom:
                template: "name: {{ quote .instancetype }}"
            # KubeVirt refuses these two beside an instancetype.
            - {op: remove, path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/domain/cpu}
            - {op: remove, path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/domain/memory}
    - name: gpus
      enabledIf: "{{ if .gpus }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/domain/devices/gpus, valueFrom: {variable: gpus}}
    # A Service cannot reach a Multus network, so there the control plane is on the pod network too.
    - name: network
      enabledIf: "{{ if .network }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/domain/devices/interfaces
              valueFrom:
                template: |
                  - {name: default, bridge: {}}
                  {{- if and (eq .network.mode "Multus") (not .builtin.machineDeployment) }}
                  - {name: service, masquerade: {}, ports: [{port: 6443}]}
                  {{- end }}
                  {{- if .network.secondary }}
                  - {name: secondary, bridge: {}}
                  {{- end }}
            - op: add
              path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/networks
              valueFrom:
                template: |
                  {{- if ne .network.mode "Multus" }}
                  - {name: default, pod: {}}
                  {{- else }}
                  - {name: default, multus: {networkName: {{ quote .network.multus }}}}
                  {{- if not .builtin.machineDeployment }}
                  - {name: service, pod: {}}
                  {{- end }}
                  {{- end }}
                  {{- if .network.secondary }}
                  - {name: secondary, multus: {networkName: {{ quote .network.secondary }}}}
                  {{- end }}
    - name: migratable
      enabledIf: '{{ and .network (eq .network.mode "Migratable") }}'
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/virtualMachineTemplate/spec/template/metadata
              value:
                annotations: {kubevirt.io/allow-pod-bridge-network-live-migration: "true"}
    - name: multus
      enabledIf: '{{ and .network (eq .network.mode "Multus") }}'
      definitions:
        - selector: *machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/network, value: {internal: [default]}}
    # Left to itself, cloud-init brings up only the first interface. hack/flavors/network.tmpl explains the settings.
    - name: networkData
      enabledIf: '{{ if and .network (or .network.secondary (and (eq .network.mode "Multus") (not .builtin.machineDeployment))) }}true{{ end }}'
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/virtualMachineTemplate/spec/template/spec/volumes/-
              valueFrom:
                template: |
                  {{- $behindService := and (eq .network.mode "Multus") (not .builtin.machineDeployment) }}
                  name: cloudinit
                  cloudInitNoCloud:
                    networkData: |
                      version: 2
                      ethernets:
                        enp1s0: &default
                          dhcp4: true
                        eth0: *default
                        {{- if $behindService }}
                        enp2s0: &service
                          dhcp4: true
                          dhcp4-overrides: {use-routes: false, use-dns: false}
                          routes:
                            - {to: 0.0.0.0/1, via: 10.0.2.1, on-link: true, table: 100}
                            - {to: 128.0.0.0/1, via: 10.0.2.1, on-link: true, table: 100}
                          routing-policy: [{from: 10.0.2.2/32, table: 100}]
                        eth1: *service
                        {{- end }}
                        {{- if .network.secondary }}
                        enp{{ if $behindService }}3{{ else }}2{{ end }}s0: &secondary
                          optional: true
                          dhcp4: true
                          dhcp4-overrides:
                            use-routes: false
                            use-dns: false
                        eth{{ if $behindService }}2{{ else }}1{{ end }}: *secondary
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
