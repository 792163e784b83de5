{{- /* Templates, because Helm never upgrades what is in a chart's crds folder. */}}
{{- if not .Values.skipCRDs }}
{{- range $path, $_ := .Files.Glob "config/crd/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (and $.Values.besideCAPK (hasPrefix "Kubevirt" $crd.spec.names.kind)) }}
{{- include "berth.label" $crd }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
