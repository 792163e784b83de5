{{- if .Values.clusterctl }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
{{- end }}
