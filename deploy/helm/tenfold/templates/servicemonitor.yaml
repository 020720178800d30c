{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "tenfold.name" . }}
  labels:
    {{- include "tenfold.labels" (list . "coordinator") | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "tenfold.selector" (list . "coordinator") | nindent 6 }}
  endpoints:
    - port: web
      scheme: https
      interval: {{ quote .Values.serviceMonitor.interval }}
      authorization:
        credentials: { name: {{ include "tenfold.secret" . | quote }}, key: viewer.token }
      tlsConfig:
        serverName: {{ include "tenfold.host" . }}
        ca:
          secret: { name: {{ include "tenfold.secret" . | quote }}, key: ca.crt }
{{- end }}
