apiVersion: v1
kind: Service
metadata:
  name: berth-metrics
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  selector: {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
---
# The monitors bind this to an account of their own. Without them, bind it to the scraper's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-metrics-reader
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
