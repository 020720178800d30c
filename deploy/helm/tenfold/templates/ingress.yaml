{{- range $part, $port := dict "grpc" "grpc" "dashboard" "web" }}
{{- $own := get $.Values.ingress $part }}
{{- if $own.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "tenfold.name" $ }}-{{ $part }}
  labels: {{- include "tenfold.labels" (list $ "coordinator") | nindent 4 }}
  annotations: {{- toYaml $own.annotations | nindent 4 }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $own.host }}]
      {{- with $own.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $own.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "tenfold.name" $ }}, port: { name: {{ $port }} } }
{{- end }}
{{- end }}
