# Refuses to delete a namespace while it holds a tenant's volume or snapshot that is to be kept. The API server reads those
# itself, so the guard needs no permission and no manager. A refusal can name only one, so a warning names each.
# Failures are ignored, or a cluster that lacks one of the two kinds could delete no namespace at all.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-kept-volumes
spec:
  paramKind: {apiVersion: cdi.kubevirt.io/v1beta1, kind: DataVolume}
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE]}
  variables:
    - name: annotations
      expression: params.metadata.?annotations.orValue({})
    - name: ofTenant
      expression: >-
        'berth.cluster.x-k8s.io/tenant-storage' in params.metadata.?labels.orValue({}) || 'berth.cluster.x-k8s.io/tenancy' in variables.annotations
  validations:
    - expression: >-
        !variables.ofTenant || has(params.metadata.deletionTimestamp) ||
        'berth.cluster.x-k8s.io/disposable' in variables.annotations || 'berth.cluster.x-k8s.io/unused' in variables.annotations
      messageExpression: >-
        'it holds the volume ' + params.metadata.name + ', which is to be kept; delete its Cluster, and then what `berth volumes` lists with `berth volumes delete`'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-kept-snapshots
spec:
  paramKind: {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot}
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE]}
  variables:
    - name: annotations
      expression: params.metadata.?annotations.orValue({})
    - name: ofTenant
      expression: >-
        'berth.cluster.x-k8s.io/tenant-storage' in params.metadata.?labels.orValue({}) || 'berth.cluster.x-k8s.io/tenancy' in variables.annotations
  validations:
    - expression: >-
        !variables.ofTenant || has(params.metadata.deletionTimestamp) || 'berth.cluster.x-k8s.io/disposable' in variables.annotations
      messageExpression: >-
        'it holds the snapshot ' + params.metadata.name + ', which is to be kept; delete its Cluster, and then what `berth volumes` lists with `berth volumes delete`'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-kept-volumes
spec:
  policyName: berth-kept-volumes
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-kept-snapshots
spec:
  policyName: berth-kept-snapshots
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-each-volume
spec:
  policyName: berth-kept-volumes
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Warn]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-each-snapshot
spec:
  policyName: berth-kept-snapshots
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Warn]
