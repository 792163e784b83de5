{{- range $path, $_ := .Files.Glob "config/rbac/*.yaml" }}
{{- $local := hasPrefix "local-infra" (base $path) }}
{{- range regexSplit "(?m)^---$" ($.Files.Get $path) -1 }}
{{- $object := fromYaml . }}
{{- if and $object (not (and $local $.Values.remoteOnly)) }}
{{- include "berth.label" $object }}
{{- range append ($object.subjects | default list) $object.metadata }}
{{- if .namespace }}{{ $_ := set . "namespace" $.Release.Namespace }}{{ end }}
{{- end }}
---
{{- if and $local $object.rules $.Values.clusterctl }}
{{ omit $object "rules" | toYaml }}
# A variable cannot drop an object, so it empties this role. The rules are merged in, and BERTH_REMOTE_ONLY=true ends the
# comment below with a key that overrides them. It is now: ${BERTH_REMOTE_ONLY:=false}
<<: {{- pick $object "rules" | toYaml | nindent 2 }}
# ${BERTH_REMOTE_ONLY/true/
rules: []
# }
{{- else }}
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
