{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tenfold.name" . }}
  labels: {{- include "tenfold.labels" (list . "coordinator") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tenfold.selector" (list . "coordinator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- range list "worker" "test" }}
        - podSelector:
            matchLabels: {{- include "tenfold.selector" (list $ .) | nindent 14 }}
        {{- end }}
      ports: [{ port: 7010 }]
    {{- with .Values.networkPolicy.coordinatorPeers }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{ port: 7010 }, { port: 7011 }]
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tenfold.name" . }}-worker
  labels: {{- include "tenfold.labels" (list . "worker") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tenfold.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "tenfold.selector" (list . "coordinator") | nindent 14 }}
      ports: [{ port: 7010 }]
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- with .Values.networkPolicy.workerEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
