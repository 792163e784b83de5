{{- if not .Values.besideCAPK }}
{{- $host := printf "berth-webhook.%s.svc" .Release.Namespace }}
{{- $configuration := .Files.Get "config/webhook/manifests.yaml" | fromYaml }}
{{- include "berth.label" $configuration }}
{{- range $configuration.webhooks }}
{{- $_ := mergeOverwrite .clientConfig.service (dict "name" "berth-webhook" "namespace" $.Release.Namespace "port" 9443) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: berth-webhook
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  selector: {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 9443, targetPort: webhook}
---
{{- /* clusterctl always brings cert-manager, and a released file must hold no key. */}}
{{- if or .Values.certManager .Values.clusterctl }}
{{- $_ := set $configuration.metadata "annotations" (dict "cert-manager.io/inject-ca-from" (print .Release.Namespace "/berth-webhook")) }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth-webhook
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-webhook
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "berth.certificate" . }}
  dnsNames: [{{ quote $host }}]
  subject:
    organizations: [berth]
  issuerRef: {kind: Issuer, name: berth-webhook}
{{- else }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "berth.certificate" .)).data }}
{{- if not $data }}
{{- $pair := genSelfSignedCert "berth-webhook" nil (list $host) 3650 }}
{{- $data = dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- range $configuration.webhooks }}
{{- $_ := set .clientConfig "caBundle" (get $data "tls.crt") }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "berth.certificate" . }}
  {{- include "berth.metadata" . | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
---
{{ toYaml $configuration }}
{{- end }}
