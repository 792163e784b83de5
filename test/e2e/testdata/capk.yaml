# Every field of CAPK's four kinds, with a value that it could have stored.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata: {name: stored, namespace: default}
spec:
  controlPlaneEndpoint: {host: "", port: 0}
  controlPlaneServiceTemplate:
    metadata: {namespace: vms, labels: {a: b}, annotations: {c: d}, unknown: kept}
    spec: {type: LoadBalancer}
  sshKeys:
    configRef: {apiVersion: v1, kind: Secret, namespace: default, name: stored-ssh-keys, uid: u, resourceVersion: "1", fieldPath: data}
    dataSecretName: stored-ssh-keys
  infraClusterSecretRef: {apiVersion: v1, kind: Secret, namespace: capk-system, name: infra}
status:
  ready: true
  initialization: {provisioned: true}
  failureDomains: [{name: a, controlPlane: true, attributes: {rack: "1"}}]
  conditions: [{type: LoadBalancerAvailable, status: "True", reason: Available, message: "", lastTransitionTime: "2025-01-01T00:00:00Z"}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachine
metadata: {name: stored, namespace: default}
spec:
  providerID: kubevirt://stored
  virtualMachineBootstrapCheck: {checkStrategy: ssh}
  infraClusterSecretRef: {namespace: capk-system, name: infra}
  virtualMachineTemplate:
    metadata: {namespace: vms, labels: {a: b}, annotations: {c: d}, unknown: kept}
    spec: {running: true, template: {spec: {domain: {devices: {}}, ofANewerKubeVirt: [1]}}}
status:
  ready: false
  initialization: {provisioned: true}
  addresses: [{type: InternalIP, address: 192.0.2.1}]
  nodeupdated: true
  loadBalancerConfigured: true
  failureReason: UpdateError
  failureMessage: the VM has ended
  conditions: [{type: VMProvisioned, status: "False", reason: VMNotReady, message: m, observedGeneration: 1, lastTransitionTime: "2025-01-01T00:00:00Z"}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {name: stored, namespace: default}
spec:
  template:
    spec:
      virtualMachineBootstrapCheck: {checkStrategy: none}
      virtualMachineTemplate: {metadata: {namespace: vms}, spec: {instancetype: {name: medium}, template: {}}}
status:
  capacity: {cpu: "2", memory: 4Gi}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtClusterTemplate
metadata: {name: stored, namespace: default}
spec:
  template:
    metadata: {labels: {a: b}, annotations: {c: d}}
    spec:
      controlPlaneServiceTemplate: {spec: {type: NodePort}}
      sshKeys: {dataSecretName: own-keys}
