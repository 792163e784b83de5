{{/*
Any value may be missing, as after `helm upgrade --reuse-values`, and must then act as its default.
Names are fixed, since a management cluster has one Berth.
*/}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: manager
{{- end }}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
cluster.x-k8s.io/provider: infrastructure-berth
{{- end }}

{{- define "berth.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{/* Adds the labels to an object that was read from config/. */}}
{{- define "berth.label" -}}
{{- $_ := set .metadata "labels" (merge (.metadata.labels | default dict) (include "berth.labels" . | fromYaml)) }}
{{- end }}

{{/* The path and name of each CRD that is Berth's in this install. */}}
{{- define "berth.crds" -}}
{{- range $path, $_ := .Files.Glob "config/crd/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (and $.Values.besideCAPK (hasPrefix "Kubevirt" $crd.spec.names.kind)) }}
- {{ dict "path" $path "name" $crd.metadata.name | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.image" -}}
{{- $image := .Values.image | default (get (toYaml .Chart.Annotations | fromYaml) "image") | default (print "ghcr.io/capi-berth/berth:" .Chart.AppVersion) }}
{{- if .Values.clusterctl }}{{ printf "${BERTH_IMAGE:=%s}" $image }}{{ else }}{{ $image }}{{ end }}
{{- end }}

{{/* The operator's affinity, kept off Liqo's virtual nodes, which would carry the pod and its credentials elsewhere. */}}
{{- define "berth.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $rule := dict "key" "liqo.io/type" "operator" "NotIn" "values" (list "virtual-node") }}
{{- $terms := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" nil $affinity | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $rule) }}
{{- end }}
{{- $required := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- mergeOverwrite $affinity (dict "nodeAffinity" $required) | toYaml }}
{{- end }}

{{/* The part of a pod's spec that says where and as whom it runs. */}}
{{- define "berth.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
affinity: {{- include "berth.affinity" . | nindent 2 }}
nodeSelector: {{- merge dict (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "tolerations" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.container" -}}
image: {{ include "berth.image" . | quote }}
{{- with hasKey .Values "resources" | ternary .Values.resources (dict "requests" (dict "cpu" "50m" "memory" "128Mi")) }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* The Secret of the webhook. It has two names because cert-manager leaves its own behind, to expire. */}}
{{- define "berth.certificate" -}}
berth-webhook-{{ if or .Values.certManager .Values.clusterctl }}issued{{ else }}generated{{ end }}
{{- end }}
