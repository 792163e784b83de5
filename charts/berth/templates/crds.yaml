{{- /* Templates, because Helm never upgrades what is in a chart's crds folder. */}}
{{- if not .Values.skipCRDs }}
{{- range include "berth.crds" . | fromYamlArray }}
{{- $crd := $.Files.Get .path | fromYaml }}
{{- include "berth.label" $crd }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
