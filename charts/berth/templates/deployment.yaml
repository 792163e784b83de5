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
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: {{ include "berth.image" . | quote }}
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
          {{- with hasKey .Values "resources" | ternary .Values.resources (dict "requests" (dict "cpu" "50m" "memory" "128Mi")) }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if $webhook }}
          volumeMounts:
            - {name: webhook, mountPath: /etc/berth/webhook, readOnly: true}
      volumes:
        - name: webhook
          secret:
            secretName: {{ include "berth.certificate" . }}
      {{- end }}
      affinity: {{- include "berth.affinity" . | nindent 8 }}
      nodeSelector: {{- merge dict (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
