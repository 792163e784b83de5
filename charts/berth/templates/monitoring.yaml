{{- /* The folder monitoring is examples/monitoring, which serves those without the chart as it is. */}}
{{- $values := .Values.monitoring | default dict }}
{{- $objects := list }}
{{- range $name := list "monitors" "alerts" }}
{{- if get $values $name }}
{{- range regexSplit "(?m)^---$" ($.Files.Get (printf "monitoring/%s.yaml" $name)) -1 }}
{{- $objects = append $objects (fromYaml .) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $values.dashboard }}
{{- $metadata := dict "name" "berth-dashboard" "namespace" .Release.Namespace "labels" (dict "grafana_dashboard" "1") }}
{{- $data := dict "berth.json" (.Files.Get "monitoring/dashboard.json") }}
{{- $objects = append $objects (dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" $data) }}
{{- end }}

{{- range $objects }}
{{- include "berth.label" . }}
{{- $_ := set .metadata "labels" (merge dict ($values.labels | default dict) .metadata.labels) }}
{{- range append (.subjects | default list) .metadata }}
{{- if .namespace }}{{ $_ := set . "namespace" $.Release.Namespace }}{{ end }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
