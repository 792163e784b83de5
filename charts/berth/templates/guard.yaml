{{- if not .Values.remoteOnly }}
{{- range regexSplit "(?m)^---$" (.Files.Get "config/guard/namespace-guard.yaml") -1 }}
{{- $object := fromYaml . }}
{{- include "berth.label" $object }}
---
{{- if and $object.spec.policyName $.Values.clusterctl }}
{{ omit $object "spec" | toYaml }}
spec:
  # As with the local role, BERTH_REMOTE_ONLY=true overrides a key. A binding without a policy does nothing.
  <<: {{- toYaml $object.spec | nindent 4 }}
  # ${BERTH_REMOTE_ONLY/true/
  policyName: berth-none
  # }
{{- else }}
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
