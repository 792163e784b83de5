{{- $webhook := not .Values.besideCAPK }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-manager
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ hasKey .Values "replicas" | ternary .Values.replicas 1 }}
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: berth-manager
      {{- include "berth.pod" . | nindent 6 }}
      containers:
        - name: manager
          {{- include "berth.container" . | nindent 10 }}
          args:
            - manager
            - --leader-elect
            - --health-addr=:9440
            - --diagnostics-address=:8443
            - {{ print "--csi-image=" (include "berth.image" .) | quote }}
            {{- if $webhook }}
            - --webhook-port=9443
            - --webhook-cert-dir=/etc/berth/webhook
            {{- else }}
            - --controllers=storagebridge,relocation
            {{- end }}
            {{- if .Values.clusterctl }}
            - --remote-only=${BERTH_REMOTE_ONLY:=false}
            {{- else if .Values.remoteOnly }}
            - --remote-only=true
            {{- end }}
            {{- if .Values.allowAnyLocalNamespace }}
            - --allow-any-local-namespace
            {{- end }}
            {{- with .Values.credentialNamespaces }}
            - {{ print "--credential-namespaces=" (join "," .) | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - {name: health, containerPort: 9440}
            - {name: metrics, containerPort: 8443}
            {{- if $webhook }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
      {{- if $webhook }}
          volumeMounts:
            - {name: webhook, mountPath: /etc/berth/webhook, readOnly: true}
      volumes:
        - name: webhook
          secret:
            secretName: {{ include "berth.certificate" . }}
      {{- end }}
