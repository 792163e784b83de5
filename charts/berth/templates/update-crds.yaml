{{- /* Helm refuses to adopt CRDs that exist, so those of a release with skipCRDs need another way to follow its upgrades. */}}
{{- if and .Values.skipCRDs (hasKey .Values "updateCRDs" | ternary .Values.updateCRDs true) }}
{{- $names := list }}
{{- range include "berth.crds" . | fromYamlArray }}
{{- $names = append $names .name }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-update-crds
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {{- toYaml $hook | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-update-crds
  labels: {{- include "berth.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ toJson $names }}
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-update-crds
  labels: {{- include "berth.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-update-crds}
subjects:
  - {kind: ServiceAccount, name: berth-update-crds, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: berth-update-crds
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {{- merge (dict "helm.sh/hook-weight" "1") $hook | toYaml | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
        app.kubernetes.io/component: update-crds
    spec:
      serviceAccountName: berth-update-crds
      restartPolicy: Never
      {{- include "berth.pod" . | nindent 6 }}
      containers:
        - name: update-crds
          {{- include "berth.container" . | nindent 10 }}
          args: {{ prepend $names "update-crds" | toJson }}
{{- end }}
