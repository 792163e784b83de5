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

{{/* The Secret of the webhook. It has two names because cert-manager leaves its own behind, to expire. */}}
{{- define "berth.certificate" -}}
berth-webhook-{{ if or .Values.certManager .Values.clusterctl }}issued{{ else }}generated{{ end }}
{{- end }}
