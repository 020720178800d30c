# The coordinator's alone, so that a cloud role for its bucket does not reach the workers.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tenfold.name" . }}
  labels: {{- include "tenfold.labels" (list . "coordinator") | nindent 4 }}
  {{- with .Values.coordinator.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
